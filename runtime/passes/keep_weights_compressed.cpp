#include <map>

#include "kernels/tuned/product.h"
#include "runtime/ir/mapping.h"
#include "runtime/ops/coded_weights.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

struct CodedWeight {
  tuned::CodedMatrix matrix;
  std::vector<Tensor> storage;
};

Tensor pack(const CodedWeight& weight, const tuned::CodedPanels& panels) {
  Tensor packed(kUint8, {panels.packed_bytes()});
  const int64_t step = ceil_div(panels.panel_count(), ceil_div(panels.packed_bytes(), 8 << 20));
  for (int64_t first = 0; first < panels.panel_count(); first += step) {
    panels.pack(weight.matrix, first, std::min(first + step, panels.panel_count()), packed.mutable_data());
    std::ranges::for_each(weight.storage, release_mapped_pages);
  }
  return packed;
}

Kernel make_linear(const CodedWeight& weight, Call& c, const Fusion& fusion) {
  const Shape& shape = weight.matrix.blocking.shape;
  const tuned::CodedPanels panels(weight.matrix);
  const Tensor packed = c.shared("coded panels", [&] { return pack(weight, panels); });
  const tuned::Product product =
      tuned::matrix_product(kFp32, c.shape("x").count() / shape[1], shape[1], shape[0], kFp32, /*transposed=*/true);
  return [=, x = c.bind("x"), bias = c.bind("bias"), finish = Finish(c, fusion)](const Operands& io) {
    const tuned::Epilogue epilogue = finish(io);
    product({io.in(x), {.data = packed.data(), .coded = &panels}, io.in(bias), io.out(), 0, &epilogue});
  };
}

void build_weight_in(Rewrite& rewrite, Operation& linear, const CodedWeight& weight) {
  linear.arguments.erase(linear.arguments.begin() + linear.find_argument("weight"));
  OpDef& own = rewrite.redefine(linear);
  own.shapes = [shape = weight.matrix.blocking.shape](const Call& c) {
    require_rank(c, "x", 1);
    require(c.shape("x")[-1] == shape[1], "x has ", c.shape("x")[-1], " features, but weight expects ", shape[1]);
    require_shape(c, "bias", {shape[0]});
    return std::vector{c.shape("x").with(-1, shape[0])};
  };
  own.tuned = Fusable{[](const Call& c) { return c.shape("x").count() > 0; },
                      [weight](Call& c, const Fusion& fusion) { return make_linear(weight, c, fusion); }};
  own.reference = nullptr;
}

std::optional<CodedWeight> coded_weight(Rewrite& rewrite, const Operation& op) {
  CodedWeight weight;
  const auto is_covered = [&](const Call& c) {
    const auto matrix = coded_matrix(c, rewrite.schedule().rounding_dtype(c.result_dtype()));
    if (matrix) weight.matrix = *matrix;
    return matrix && tuned::CodedPanels::covers(*matrix);
  };
  for (const Argument& argument : op.arguments) weight.storage.push_back(rewrite.function()[argument.value].constant);
  return rewrite.holds(op, is_covered) ? std::optional(weight) : std::nullopt;
}

}  // namespace

void keep_weights_compressed(Rewrite& rewrite) {
  const std::vector<int> uses = rewrite.count_uses();
  std::map<ValueId, std::vector<Operation*>> readers;
  for (Operation& op : rewrite.operations()) {
    if (op.type == "linear" && is_float(rewrite.function()[op.results[0]].type.dtype))
      readers[op.arguments[op.find_argument("weight")].value].push_back(&op);
  }
  for (Operation& op : rewrite.operations()) {
    if (op.def->nature != Nature::kWeight || std::ssize(readers[op.results[0]]) != uses[op.results[0]]) continue;
    const std::optional<CodedWeight> weight = coded_weight(rewrite, op);
    if (!weight) continue;
    for (Operation* linear : readers[op.results[0]]) build_weight_in(rewrite, *linear, *weight);
    op = {};
  }
  std::erase_if(rewrite.operations(), [](const Operation& op) { return op.def == nullptr; });
}

}  // namespace milrun
