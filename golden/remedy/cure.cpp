#include "golden/remedy/cure.h"

#include <bit>
#include <set>

#include "golden/coremltools_names.h"

namespace milrun::golden {
namespace {

using Ops = std::vector<const Operation*>;

// In a run at fp32, rounds the arguments and results of every op but some, as a conversion with an `op_selector` would.
class MixedPrecision : public Observer {
 public:
  MixedPrecision(const Experiment& experiment, const Ops& kept)
      : experiment_(experiment), function_(experiment.function()), kept_(kept.begin(), kept.end()) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i) round(op, op.arguments[i].value, arguments[i]);
  }
  void after(Call& call) override {
    for (size_t i = 0; i < call.results().size(); ++i) round(call.op(), call.op().results[i], call.results()[i]);
  }

 private:
  void round(const Operation& op, ValueId id, Datum& datum) const {
    auto* tensor = std::get_if<Tensor>(&datum);
    if (tensor == nullptr || function_[id].type.dtype != kFp16 || experiment_.is_constant(id)) return;
    if (!kept_.contains(&op) && !is_inserted_cast(function_, op)) *tensor = tensor->rounded_to(kFp16);
  }

  const Experiment& experiment_;
  const Function& function_;
  std::set<const Operation*> kept_;
};

// The nearest to any suspect come first.
Ops fp16_ops_around(const Function& function, const Ops& suspects) {
  Ops ops;
  for_each_operation(function.body, [&](const Operation& op) {
    const auto is_fp16 = [&](ValueId id) { return function[id].type.dtype == kFp16; };
    const bool touches =
        std::ranges::any_of(op.results, is_fp16) || std::ranges::any_of(op.arguments, is_fp16, &Argument::value);
    if (touches && !is_inserted_cast(function, op) && op.def->nature != Nature::kWeight) ops.push_back(&op);
  });
  std::vector<int> distances(function.operation_count, function.operation_count);
  for (const Operation* op : ops) {
    for (const Operation* suspect : suspects)
      distances[op->index] = std::min(distances[op->index], std::abs(op->index - suspect->index));
  }
  std::ranges::stable_sort(ops, {}, [&](const Operation* op) { return distances[op->index]; });
  return ops;
}

}  // namespace

std::optional<Cure> find_cure(Experiment& experiment, const Judgement& judgement, const Ops& suspects) {
  const Function& function = experiment.function();
  Criteria goal = judgement.criteria;
  bool fp32_outputs = false;
  int runs = 0;
  const auto cures = [&](const Ops& kept) {
    ++runs;
    MixedPrecision mixed(experiment, kept);
    try {
      Steps outputs = experiment.run(Work::kFindCure, Precision::kFp32, judgement.inputs, {&mixed});
      for (Features& step : outputs) {
        for (size_t i = 0; i < step.size() && !fp32_outputs; ++i) {
          if (auto* tensor = std::get_if<Tensor>(&step[i].datum))
            *tensor = tensor->as(function[function.body.outputs[i]].type.dtype);
        }
      }
      return all_ok(compare_within_budget(judgement.targets, outputs, goal));
    } catch (const Error&) {
      return false;
    }
  };

  const Ops all = fp16_ops_around(function, suspects);
  if (!cures(all)) {
    fp32_outputs = true;
    if (!cures(all)) return std::nullopt;
  }
  goal.budget *= policy::kCureShareOfBudget;
  if (!cures(all)) goal = judgement.criteria;

  Ops kept = all;
  for (size_t count = suspects.size(); count < all.size(); count *= 2) {
    const Ops nearest(all.begin(), all.begin() + count);
    if (!cures(nearest)) continue;
    kept = nearest;
    break;
  }
  // Drops ever smaller runs of neighbours, for as long as what is left still cures.
  std::ranges::sort(kept, {}, &Operation::index);
  for (size_t size = std::bit_floor(std::max<size_t>(kept.size(), 2) / 2); size > 0; size /= 2) {
    for (size_t first = 0; first < kept.size() && kept.size() > size && runs < policy::kMostCureRuns;) {
      Ops rest = kept;
      rest.erase(rest.begin() + first, rest.begin() + std::min(first + size, rest.size()));
      if (cures(rest)) {
        kept = rest;
      } else {
        first += size;
      }
    }
  }
  return Cure{kept, fp32_outputs};
}

}  // namespace milrun::golden
