#include "runtime/exec/executor.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

bool is_foldable(Rewrite& rewrite, const Operation& op) {
  // A larger result would stay in memory beside the weights that it is made from.
  constexpr int64_t kMostElements = 1 << 20;
  const auto is_constant = [&](const Argument& given) { return rewrite.function()[given.value].constant.defined(); };
  const auto is_small = [&](ValueId id) {
    return rewrite.shape(id).is_static() && rewrite.shape(id).count() <= kMostElements;
  };
  return op.def->nature != Nature::kRandom && op.def->nature != Nature::kControl && op.def->nature != Nature::kWeight &&
         !rewrite.is_watched(op) && std::ranges::all_of(op.arguments, is_constant) && rewrite.has_known_ranks(op) &&
         std::ranges::all_of(op.results, is_small);
}

bool fold(Rewrite& rewrite, Executor& executor, const Call& c) {
  const std::vector<ValueId>& ids = c.op().results;
  const std::vector<Datum> results = executor.evaluate(c.op(), c.operands());
  const auto is_as_declared = [&](ValueId id, const Datum& result) {
    return std::get<Tensor>(result).shape() == rewrite.shape(id);
  };
  if (!std::ranges::equal(ids, results, is_as_declared)) return false;
  for (size_t i = 0; i < ids.size(); ++i) rewrite.function().values[ids[i]].constant = std::get<Tensor>(results[i]);
  return true;
}

}  // namespace

void fold_constants(Rewrite& rewrite) {
  Executor executor(rewrite.schedule(), /*seed=*/0);
  std::vector<Operation> kept;
  for (Operation& op : rewrite.operations()) {
    if (is_foldable(rewrite, op) && rewrite.holds(op, [&](const Call& c) { return fold(rewrite, executor, c); }))
      continue;
    kept.push_back(std::move(op));
  }
  rewrite.operations() = std::move(kept);
}

}  // namespace milrun
