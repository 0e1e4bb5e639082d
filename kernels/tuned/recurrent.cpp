#include "kernels/tuned/recurrent.h"

#include <cstring>
#include <limits>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

constexpr int kGruNewGate = 1;

}  // namespace

Recurrent::Recurrent(Cell cell, const RecurrentGeometry& geometry, DType dtype, DType weight_dtype)
    : cell_(cell),
      gates_(gate_count(cell)),
      geometry_(geometry),
      hidden_bytes_(byte_size(dtype, geometry.hidden)),
      gate_weight_bytes_(byte_size(weight_dtype, geometry.hidden * geometry.hidden)),
      from_input_(matrix_product(dtype, geometry.steps * geometry.batch, geometry.inputs, gates_ * geometry.hidden,
                                 weight_dtype, /*transposed=*/true)),
      from_hidden_(dtype, {{geometry.batch}, {geometry.directions() * geometry.hidden}, {gates_ * geometry.hidden}},
                   std::array{Segment{0, geometry.hidden}},
                   {weight_dtype, geometry.hidden, geometry.hidden, {geometry.hidden}, {1}}),
      add_(binary_kernel(Binary::kAdd, dtype)),
      subtract_(binary_kernel(Binary::kSubtract, dtype)),
      multiply_(binary_kernel(Binary::kMultiply, dtype)),
      sigmoid_(unary_kernel(Unary::kSigmoid, dtype)),
      activation_(unary_kernel(cell == Cell::kRelu ? Unary::kClip : Unary::kTanh, dtype)) {}

void Recurrent::pack(const void* input_weight, const void* hidden_weight, void* packed) const {
  from_input_.pack(input_weight, packed);
  for (int gate = 0; gate < gates_; ++gate) {
    from_hidden_.pack(skip_bytes(hidden_weight, gate * gate_weight_bytes_),
                      skip_bytes(packed, from_input_.packed_bytes() + gate * from_hidden_.packed_bytes()));
  }
}

void Recurrent::run_side(int side, const Call& call) const {
  const RecurrentGeometry& g = geometry_;
  const int64_t gates_bytes = gates_ * hidden_bytes_;
  auto* gates = static_cast<std::byte*>(call.scratch);
  std::byte* from_input = gates + g.batch * gates_bytes;
  from_input_({call.x, {call.packed, true}, call.input_bias, from_input});

  const bool backwards = side == 1 || g.direction == RecurrentGeometry::Direction::kReverse;
  const int64_t grain = grain_of(from_hidden_.multiply_adds(), kMultiplyAddsPerThread / 2);
  for (int64_t step = 0; step < g.steps; ++step) {
    parallel_for(gates_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        // To and fro, so that a step starts on the weights that the last one left in the cache.
        const int64_t gate = step % 2 == 0 ? i : begin + end - 1 - i;
        if (cell_ != Cell::kGruResetBefore || gate != kGruNewGate)
          recall(call, gate, skip_bytes(call.h, side * hidden_bytes_));
      }
    });
    const int64_t time = backwards ? g.steps - 1 - step : step;
    if (cell_ == Cell::kGruResetBefore) recall_after_reset(call, from_input + time * g.batch * gates_bytes);
    for (int64_t n = 0; n < g.batch; ++n) {
      const int64_t state = (n * g.directions() + side) * hidden_bytes_;
      void* h = skip_bytes(call.h, state);
      advance(from_input + (time * g.batch + n) * gates_bytes, gates + n * gates_bytes, h,
              call.c != nullptr ? skip_bytes(call.c, state) : nullptr);
      if (!g.output_sequence) continue;
      const int64_t row_start = (side == 1 ? time : step) * g.batch * g.directions() * hidden_bytes_;
      std::memcpy(skip_bytes(call.sequence, row_start + state), h, hidden_bytes_);
    }
  }
}

// What the state gives to one gate.
void Recurrent::recall(const Call& call, int64_t gate, const void* state) const {
  const void* weights = skip_bytes(call.packed, from_input_.packed_bytes() + gate * from_hidden_.packed_bytes());
  const void* bias = call.hidden_bias != nullptr ? skip_bytes(call.hidden_bias, gate * hidden_bytes_) : nullptr;
  from_hidden_({state, {weights, true}, bias, call.scratch, gate * geometry_.hidden});
}

void Recurrent::recall_after_reset(const Call& call, const std::byte* from_input) const {
  const Scratch scaled(geometry_.batch * hidden_bytes_);
  for (int64_t n = 0; n < geometry_.batch; ++n) {
    void* reset = scaled.data() + n * hidden_bytes_;
    run(add_, reset, skip_bytes(call.scratch, n * gates_ * hidden_bytes_), from_input + n * gates_ * hidden_bytes_);
    run(sigmoid_, reset, reset);
    run(multiply_, reset, reset, skip_bytes(call.h, n * hidden_bytes_));
  }
  recall(call, kGruNewGate, scaled.data());
}

void Recurrent::run(RowKernel kernel, void* result, const void* a, const void* b, int gates) const {
  constexpr Coefficients kReluBounds{0, std::numeric_limits<double>::infinity()};
  const Stream operands[] = {{a}, {b}};
  kernel(operands, result, gates * geometry_.hidden, kReluBounds);
}

void Recurrent::advance(const std::byte* from_input, std::byte* gates, void* h, void* c) const {
  const auto gate = [&](int i) { return gates + i * hidden_bytes_; };
  if (cell_ == Cell::kGruResetAfter) {
    run(add_, gate(0), gate(0), from_input);
    run(sigmoid_, gate(0), gate(0));
    run(multiply_, gate(kGruNewGate), gate(kGruNewGate), gate(0));
  }
  run(add_, gates, gates, from_input, gates_);
  if (gates_ == 1) {
    run(activation_, h, gates);
  } else if (cell_ == Cell::kLstm) {
    run(sigmoid_, gates, gates, nullptr, 3);
    run(activation_, gate(3), gate(3));
    run(multiply_, gate(3), gate(3), gate(0));
    run(multiply_, c, c, gate(1));
    run(add_, c, c, gate(3));
    run(activation_, h, c);
    run(multiply_, h, h, gate(2));
  } else {  // h = update * h + (new - update * new)
    run(activation_, gate(1), gate(1));
    run(sigmoid_, gate(2), gate(2));
    run(multiply_, h, h, gate(2));
    run(multiply_, gate(2), gate(2), gate(1));
    run(subtract_, gate(1), gate(1), gate(2));
    run(add_, h, h, gate(1));
  }
}

}  // namespace milrun::tuned
