#pragma once

#include <limits>
#include <optional>
#include <span>

#include "kernels/geometry.h"
#include "kernels/reference/array.h"

namespace milrun::ref {

using Activation = double (*)(double);

// One direction's weights, with the gates stacked along the first axis.
struct RecurrentWeights {
  In input;   // [gates * hidden, inputs]
  In hidden;  // [gates * hidden, hidden]
  std::optional<In> hidden_bias;
  std::optional<In> input_bias;
  std::optional<In> peephole;
};

// In all three, the states come in holding their initial values, and leave holding their final ones.
void rnn(const RecurrentGeometry& geometry, const RecurrentWeights& weights, Activation activation, In x, Out y, Out h);

// The gates are reset, new, update.
struct GruCell {
  Activation gate;
  Activation candidate;
  bool reset_after;  // Whether the reset gate scales the hidden product and its bias, or the state before the product.
};
void gru(const RecurrentGeometry& geometry, const RecurrentWeights& weights, const GruCell& cell, In x, Out y, Out h);

// The gates are input, forget, output, cell. The first three have peepholes.
struct LstmCell {
  Activation gate;
  Activation candidate;
  Activation output;
  double clip = std::numeric_limits<double>::infinity();  // Bounds the cell state.
};
void lstm(const RecurrentGeometry& geometry, std::span<const RecurrentWeights> directions, const LstmCell& cell, In x,
          Out y, Out h, Out c);

}  // namespace milrun::ref
