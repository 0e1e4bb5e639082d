#include "runtime/session/plan.h"

#include "runtime/passes/passes.h"

namespace milrun {
namespace {

using Weights = PlanOptions::Weights;

std::shared_ptr<const Program> with_compressed_weights(std::shared_ptr<const Program> program, PlanOptions options) {
  MappedWeights(program->function(options.function)).require_unchanged();  // A plan may be made long after loading.
  const auto is_weight = [](const Operation& op) { return op.def->nature == Nature::kWeight; };
  const bool applies = options.weights == Weights::kCompressed && options.allows_passes() &&
                       options.precision != Precision::kFp64 &&
                       std::ranges::any_of(program->function(options.function).body.operations, is_weight);
  if (!applies) return program;
  options.weights = Weights::kOnDemand;
  const Schedule unfolded(program, options);
  Rewrite rewrite(unfolded);
  keep_weights_compressed(rewrite);
  return std::move(rewrite).finish();
}

}  // namespace

Plan::Plan(const std::shared_ptr<const Program>& program, const PlanOptions& options)
    : Schedule(with_compressed_weights(program, options), options),
      mapped_weights_(program->function(options.function)) {}

const Schedule& Plan::optimized() const {
  if (!options().allows_passes()) return *this;
  std::call_once(optimized_once_, [&] { optimized_ = optimized_around({}); });
  return *optimized_;
}

std::unique_ptr<Schedule> Plan::optimized_around(const std::vector<bool>& watched) const {
  return std::make_unique<Schedule>(optimize(*this, watched), *this);
}

}  // namespace milrun
