#include "runtime/exec/executor.h"
#include "runtime/passes/passes.h"

namespace milrun {

void fold_constants(Rewrite& rewrite) {
  // A larger result would stay in memory beside the weights that it is made from.
  constexpr int64_t kMostElements = 1 << 20;
  Function& function = rewrite.function();
  Executor executor(rewrite.plan(), /*seed=*/0);

  const auto fold = [&](const Operation& op) {
    const auto is_constant = [&](const Argument& argument) { return function[argument.value].constant.defined(); };
    const auto is_small = [&](ValueId id) { return rewrite.shape(id).count() <= kMostElements; };
    if (op.def->nature == Nature::kRandom || op.def->nature == Nature::kControl) return false;
    if (!std::ranges::all_of(op.arguments, is_constant) || !rewrite.has_static_shapes(op)) return false;
    return std::ranges::all_of(op.results, is_small) && rewrite.holds(op, [&](const Call& c) {
      const std::vector<Datum> results = executor.evaluate(op, c.operands());
      const auto is_as_declared = [&](ValueId id, const Datum& result) {
        return std::get<Tensor>(result).shape() == rewrite.shape(id);
      };
      if (!std::ranges::equal(op.results, results, is_as_declared)) return false;
      for (size_t i = 0; i < results.size(); ++i)
        function.values[op.results[i]].constant = std::get<Tensor>(results[i]);
      return true;
    });
  };
  std::vector<Operation> kept;
  for (Operation& op : rewrite.operations()) {
    if (!fold(op)) kept.push_back(std::move(op));
  }
  rewrite.operations() = std::move(kept);
}

}  // namespace milrun
