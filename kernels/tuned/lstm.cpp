#include "kernels/tuned/lstm.h"

#include <cstring>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {

Lstm::Lstm(const RecurrentGeometry& geometry, DType dtype, DType weight_dtype)
    : geometry_(geometry),
      hidden_bytes_(byte_size(dtype, geometry.hidden)),
      gate_weight_bytes_(byte_size(weight_dtype, geometry.hidden * geometry.hidden)),
      from_input_(matrix_product(dtype, geometry.steps * geometry.batch, geometry.inputs, kGates * geometry.hidden,
                                 weight_dtype, /*transposed=*/true)),
      from_hidden_(dtype, {{geometry.batch}, {geometry.directions() * geometry.hidden}, {kGates * geometry.hidden}},
                   std::array{Segment{0, geometry.hidden}},
                   {weight_dtype, geometry.hidden, geometry.hidden, {geometry.hidden}, {1}}),
      add_(binary_kernel(Binary::kAdd, dtype)),
      multiply_(binary_kernel(Binary::kMultiply, dtype)),
      sigmoid_(unary_kernel(Unary::kSigmoid, dtype)),
      tanh_(unary_kernel(Unary::kTanh, dtype)) {}

void Lstm::pack(const void* input_weight, const void* hidden_weight, void* packed) const {
  from_input_.pack(input_weight, packed);
  for (int gate = 0; gate < kGates; ++gate) {
    from_hidden_.pack(skip_bytes(hidden_weight, gate * gate_weight_bytes_),
                      skip_bytes(packed, from_input_.packed_bytes() + gate * from_hidden_.packed_bytes()));
  }
}

void Lstm::run_side(int side, const Call& call) const {
  const RecurrentGeometry& g = geometry_;
  const int64_t gates_bytes = kGates * hidden_bytes_;
  auto* gates = static_cast<std::byte*>(call.scratch);
  std::byte* from_input = gates + g.batch * gates_bytes;
  from_input_({call.x, {call.packed, true}, call.bias, from_input});

  const bool backwards = side == 1 || g.direction == RecurrentGeometry::Direction::kReverse;
  for (int64_t step = 0; step < g.steps; ++step) {
    parallel_for(
        kGates, grain_of(from_hidden_.multiply_adds(), kMultiplyAddsPerThread / 2), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            // To and fro, so that a step starts on the weights that the last one left in the cache.
            const int64_t gate = step % 2 == 0 ? i : begin + end - 1 - i;
            const void* weights =
                skip_bytes(call.packed, from_input_.packed_bytes() + gate * from_hidden_.packed_bytes());
            from_hidden_({skip_bytes(call.h, side * hidden_bytes_), {weights, true}, nullptr, gates, gate * g.hidden});
          }
        });
    const int64_t time = backwards ? g.steps - 1 - step : step;
    for (int64_t n = 0; n < g.batch; ++n) {
      const int64_t state = (n * g.directions() + side) * hidden_bytes_;
      void* h = skip_bytes(call.h, state);
      advance(from_input + (time * g.batch + n) * gates_bytes, gates + n * gates_bytes, h, skip_bytes(call.c, state));
      if (!g.output_sequence) continue;
      const int64_t row_start = (side == 1 ? time : step) * g.batch * g.directions() * hidden_bytes_;
      std::memcpy(skip_bytes(call.sequence, row_start + state), h, hidden_bytes_);
    }
  }
}

void Lstm::advance(const std::byte* from_input, std::byte* gates, void* h, void* c) const {
  const auto run = [&](RowKernel kernel, void* result, const void* a, const void* b = nullptr, int width = 1) {
    const Stream operands[] = {{a}, {b}};
    kernel(operands, result, width * geometry_.hidden, {});
  };
  void* candidate = gates + 3 * hidden_bytes_;
  run(add_, gates, gates, from_input, kGates);
  run(sigmoid_, gates, gates, nullptr, 3);
  run(tanh_, candidate, candidate);
  run(multiply_, candidate, candidate, gates);
  run(multiply_, c, c, gates + hidden_bytes_);
  run(add_, c, c, candidate);
  run(tanh_, h, c);
  run(multiply_, h, h, gates + 2 * hidden_bytes_);
}

}  // namespace milrun::tuned
