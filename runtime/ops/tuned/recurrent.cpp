#include "kernels/tuned/recurrent.h"
#include "kernels/tuned/scratch.h"
#include "runtime/ir/mapping.h"
#include "runtime/ops/recurrent_args.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

using Cell = tuned::Recurrent::Cell;

std::optional<Cell> usual_cell(const Call& c) {
  const auto is = [&](std::string_view name, GateActivation usual) {
    return !c.has(name) || gate_activation(c, name) == usual;
  };
  if (c.op().type == "rnn" && is("activation", GateActivation::kRelu)) return Cell::kRelu;
  const bool is_plain = is("recurrent_activation", GateActivation::kSigmoid) &&
                        is("cell_activation", GateActivation::kTanh) && is("activation", GateActivation::kTanh) &&
                        !c.has("peephole") && !c.has("peephole_back") && !c.has("clip");
  if (!is_plain) return std::nullopt;
  if (c.op().type == "gru") return c.flag("reset_after") ? Cell::kGruResetAfter : Cell::kGruResetBefore;
  return c.op().type == "lstm" ? Cell::kLstm : Cell::kTanh;
}

struct Side {
  Slot input_weight;
  Slot hidden_weight;
  Slot bias;
  Tensor packed;  // Not defined if it must be packed on every run.
};

Side side_of(Call& c, const tuned::Recurrent& layer, DType weight_dtype, const std::string& suffix) {
  const std::string input = "weight_ih" + suffix;
  const std::string hidden = "weight_hh" + suffix;
  if (!c.is_constant(input) || !c.is_constant(hidden)) return {c.bind(input), c.bind(hidden), c.bind("bias" + suffix)};
  const auto pack = [&] {
    Tensor packed(kUint8, {layer.packed_bytes()});
    layer.pack(c.tensor(input).as(weight_dtype).data(), c.tensor(hidden).as(weight_dtype).data(),
               packed.mutable_data());
    for (const std::string& name : {input, hidden}) release_mapped_pages(c.tensor(name));
    return packed;
  };
  return {.bias = c.bind("bias" + suffix), .packed = c.shared(str("panels of ", weight_dtype, suffix), pack)};
}

}  // namespace

Kernel tuned_recurrent(Call& c) {
  const std::optional<Cell> cell = usual_cell(c);
  if (!cell || c.shape("x").count() == 0 || c.shape("weight_hh").count() == 0) return {};
  const RecurrentGeometry geometry = recurrent_geometry(c, tuned::Recurrent::gate_count(*cell));
  const DType dtype = c.result_working_dtype();
  const auto stays_fp16 = [&](std::string_view name) {
    return !c.has(name) || (c.is_constant(name) && c.held_dtype(name) == kFp16);
  };
  const bool all_fp16 =
      std::ranges::all_of(std::array{"weight_ih", "weight_hh", "weight_ih_back", "weight_hh_back"}, stays_fp16);
  const DType weight_dtype = all_fp16 ? kFp16 : dtype;
  const tuned::Recurrent layer(*cell, geometry, dtype, weight_dtype);
  std::vector sides{side_of(c, layer, weight_dtype, "")};
  if (geometry.directions() == 2) sides.push_back(side_of(c, layer, weight_dtype, "_back"));

  const int64_t work_bytes = tuned::round_up(layer.scratch_bytes(), 64);
  const bool packs_on_each_run = std::ranges::any_of(sides, [](const Side& side) { return !side.packed.defined(); });
  c.reserve_scratch(work_bytes + (packs_on_each_run ? layer.packed_bytes() : 0));
  const int64_t state_bytes = byte_size(dtype, c.result_shape(1).count());
  // Only a GRU needs its two biases apart.
  const bool is_gru = c.op().type == "gru";
  return [=, x = c.bind("x"), input_bias = c.bind("input_bias"), initial_h = c.bind("initial_h"),
          initial_c = c.bind("initial_c")](const Operands& io) {
    tuned::copy_bytes(io.in(initial_h), io.out(1), state_bytes);
    if (initial_c) tuned::copy_bytes(io.in(initial_c), io.out(2), state_bytes);
    for (int i = 0; i < std::ssize(sides); ++i) {
      const Side& side = sides[i];
      void* packed_here = tuned::skip_bytes(io.scratch(), work_bytes);
      if (!side.packed.defined()) layer.pack(io.in(side.input_weight), io.in(side.hidden_weight), packed_here);
      layer.run_side(i, {io.in(x), side.packed.defined() ? side.packed.data() : packed_here,
                         io.in(is_gru ? input_bias : side.bias), is_gru ? io.in(side.bias) : nullptr, io.out(0),
                         io.out(1), initial_c ? io.out(2) : nullptr, io.scratch()});
    }
    if (!geometry.output_sequence) tuned::copy_bytes(io.out(1), io.out(0), state_bytes);
  };
}

}  // namespace milrun
