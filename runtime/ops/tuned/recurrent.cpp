#include "kernels/tuned/lstm.h"
#include "kernels/tuned/scratch.h"
#include "runtime/ops/recurrent_args.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

bool is_plain(const Call& c) {
  return gate_activation(c, "recurrent_activation") == GateActivation::kSigmoid &&
         gate_activation(c, "cell_activation") == GateActivation::kTanh &&
         gate_activation(c, "activation") == GateActivation::kTanh && !c.has("peephole") && !c.has("peephole_back") &&
         !c.has("clip");
}

struct Side {
  Slot input_weight;
  Slot hidden_weight;
  Slot bias;
  Tensor packed;  // Not defined if it must be packed on every run.
};

Side side_of(Call& c, const tuned::Lstm& lstm, DType weight_dtype, const std::string& suffix) {
  const std::string input = "weight_ih" + suffix;
  const std::string hidden = "weight_hh" + suffix;
  if (!c.is_constant(input) || !c.is_constant(hidden)) return {c.bind(input), c.bind(hidden), c.bind("bias" + suffix)};
  const auto pack = [&] {
    Tensor packed(kUint8, {lstm.packed_bytes()});
    lstm.pack(c.tensor(input).as(weight_dtype).data(), c.tensor(hidden).as(weight_dtype).data(), packed.mutable_data());
    return packed;
  };
  return {.bias = c.bind("bias" + suffix), .packed = *c.shared<Tensor>(str("panels of ", weight_dtype, suffix), pack)};
}

}  // namespace

Kernel tuned_lstm(Call& c) {
  const RecurrentGeometry geometry = recurrent_geometry(c, /*gates=*/4);
  if (!is_plain(c) || c.shape("x").count() == 0 || geometry.hidden == 0) return {};
  const DType dtype = c.result_working_dtype();
  const auto stays_fp16 = [&](std::string_view name) {
    return !c.has(name) || (c.is_constant(name) && c.held_dtype(name) == kFp16);
  };
  const bool all_fp16 =
      std::ranges::all_of(std::array{"weight_ih", "weight_hh", "weight_ih_back", "weight_hh_back"}, stays_fp16);
  const DType weight_dtype = all_fp16 ? kFp16 : dtype;
  const tuned::Lstm lstm(geometry, dtype, weight_dtype);
  std::vector sides{side_of(c, lstm, weight_dtype, "")};
  if (geometry.directions() == 2) sides.push_back(side_of(c, lstm, weight_dtype, "_back"));

  const int64_t work_bytes = tuned::round_up(lstm.scratch_bytes(), 64);
  const bool packs_on_each_run = std::ranges::any_of(sides, [](const Side& side) { return !side.packed.defined(); });
  c.reserve_scratch(work_bytes + (packs_on_each_run ? lstm.packed_bytes() : 0));
  const int64_t state_bytes = byte_size(dtype, c.shape("initial_h").count());
  return [=, x = c.bind("x"), initial_h = c.bind("initial_h"), initial_c = c.bind("initial_c")](const Operands& io) {
    tuned::copy_bytes(io.in(initial_h), io.out(1), state_bytes);
    tuned::copy_bytes(io.in(initial_c), io.out(2), state_bytes);
    for (int i = 0; i < std::ssize(sides); ++i) {
      const Side& side = sides[i];
      void* packed_here = tuned::skip_bytes(io.scratch(), work_bytes);
      if (!side.packed.defined()) lstm.pack(io.in(side.input_weight), io.in(side.hidden_weight), packed_here);
      lstm.run_side(i, {io.in(x), side.packed.defined() ? side.packed.data() : packed_here, io.in(side.bias), io.out(0),
                        io.out(1), io.out(2), io.scratch()});
    }
    if (!geometry.output_sequence) tuned::copy_bytes(io.out(1), io.out(0), state_bytes);
  };
}

}  // namespace milrun
