#include "kernels/reference/recurrent.h"

#include <functional>

#include "kernels/reference/scalar.h"
#include "kernels/reference/views.h"

namespace milrun::ref {
namespace {

using Vector = Eigen::VectorXd;

Vector project(const In& weight, const double* input, const std::optional<In>& bias) {
  const Vector product = matrix(weight) * Vector::Map(input, weight.size(1));
  return bias ? product + Vector::Map(bias->begin(), weight.size(0)) : product;
}

// One step of one sequence: what the input and the last state give to each gate, and where the state lies.
struct Step {
  const RecurrentWeights& weights;
  Vector from_input;
  Vector from_hidden;
  int64_t state;

  double gate(int64_t row) const { return from_input[row] + from_hidden[row]; }
};

// `advance` updates the state.
void run_steps(const RecurrentGeometry& geometry, std::span<const RecurrentWeights> directions, const In& x,
               const Out& y, const Out& h, const std::function<void(const Step&)>& advance) {
  if (h.size() == 0) return;
  for (int side = 0; side < geometry.directions(); ++side) {
    const RecurrentWeights& weights = directions[side];
    const bool backwards = side == 1 || geometry.direction == RecurrentGeometry::Direction::kReverse;
    for (int64_t n = 0; n < geometry.batch; ++n) {
      const int64_t state = (n * geometry.directions() + side) * geometry.hidden;
      for (int64_t step = 0; step < geometry.steps; ++step) {
        const int64_t time = backwards ? geometry.steps - 1 - step : step;
        advance({weights, project(weights.input, &x(time, n, 0), weights.input_bias),
                 project(weights.hidden, &h[state], weights.hidden_bias), state});
        const int64_t row = side == 1 ? time : step;
        if (geometry.output_sequence) std::copy_n(&h[state], geometry.hidden, &y[row * h.size() + state]);
      }
    }
  }
  if (!geometry.output_sequence) std::ranges::copy(h, y.begin());
}

}  // namespace

void rnn(const RecurrentGeometry& geometry, const RecurrentWeights& weights, Activation activation, In x, Out y,
         Out h) {
  run_steps(geometry, {&weights, 1}, x, y, h, [&](const Step& step) {
    for (int64_t j = 0; j < geometry.hidden; ++j) h[step.state + j] = activation(step.gate(j));
  });
}

void gru(const RecurrentGeometry& geometry, const RecurrentWeights& weights, const GruCell& cell, In x, Out y, Out h) {
  const int64_t size = geometry.hidden;
  run_steps(geometry, {&weights, 1}, x, y, h, [&](const Step& step) {
    double* state = &h[step.state];
    Vector reset(size);
    for (int64_t j = 0; j < size; ++j) reset[j] = cell.gate(step.gate(j));
    Vector recalled = step.from_hidden;
    if (cell.reset_after) {
      for (int64_t j = 0; j < size; ++j) recalled[size + j] *= reset[j];
    } else {
      for (int64_t j = 0; j < size; ++j) reset[j] *= state[j];
      recalled = project(weights.hidden, reset.data(), weights.hidden_bias);
    }
    for (int64_t j = 0; j < size; ++j) {
      const double update = cell.gate(step.gate(2 * size + j));
      state[j] = (1 - update) * cell.candidate(step.from_input[size + j] + recalled[size + j]) + update * state[j];
    }
  });
}

void lstm(const RecurrentGeometry& geometry, std::span<const RecurrentWeights> directions, const LstmCell& cell, In x,
          Out y, Out h, Out c) {
  const int64_t size = geometry.hidden;
  run_steps(geometry, directions, x, y, h, [&](const Step& step) {
    const std::optional<In>& peephole = step.weights.peephole;
    for (int64_t j = 0; j < size; ++j) {
      double& memory = c[step.state + j];
      const auto gate = [&](int64_t row) {
        return cell.gate(step.gate(row) + (peephole ? (*peephole)[row] * memory : 0));
      };
      const double candidate = cell.candidate(step.gate(3 * size + j));
      memory = clip(gate(size + j) * memory + gate(j) * candidate, -cell.clip, cell.clip);
      h[step.state + j] = gate(2 * size + j) * cell.output(memory);
    }
  });
}

}  // namespace milrun::ref
