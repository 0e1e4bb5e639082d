#include "golden/fixes/costs.h"

#include <cmath>
#include <numeric>
#include <set>

#include "golden/coremltools_names.h"
#include "golden/fixes/mixed_precision.h"
#include "golden/verdict/metrics.h"

namespace milrun::golden {
namespace {

int64_t stored_bytes(const Experiment& experiment, ValueId id) {
  const Operation* producer = experiment.producer(id);
  if (producer == nullptr) return static_cast<int64_t>(experiment.function()[id].constant.size_bytes());
  int64_t total = 0;
  for (const Argument& argument : producer->arguments) total += stored_bytes(experiment, argument.value);
  return total;
}

struct OneWeight : Observer {
  void before(const Operation& op, std::span<Datum> arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (op.arguments[i].value == id) arguments[i] = elements;
    }
  }
  ValueId id = -1;
  Tensor elements;
};

// One sample's run with everything undone, and where it stands.
struct Baseline {
  Baseline(const Reference& reference, const Features& step)
      : inputs{step}, undoing(reference.activations()), checkpoint(Precision::kFp32, inputs) {
    Experiment& experiment = reference.experiment();
    UnquantizedActivations whole = undoing;
    OpProfile profile(experiment.function());
    const Steps outputs = experiment.finish(Work::kMeasureCosts, checkpoint, {&whole, &profile});
    multiply_adds = std::accumulate(profile.multiply_adds.begin(), profile.multiply_adds.end(), 0.0);
    targets = pair_outputs(outputs, outputs);
  }
  Baseline(const Baseline&) = delete;
  Baseline& operator=(const Baseline&) = delete;

  Steps inputs;
  UnquantizedActivations undoing;  // A copy goes with a copy of its run's checkpoint.
  Checkpoint checkpoint;
  std::vector<Target> targets;
  double multiply_adds = 0;
};

Cost cost_of(const Reference& reference, const std::vector<std::unique_ptr<Baseline>>& baselines, size_t position,
             ValueId id) {
  Experiment& experiment = reference.experiment();
  OneWeight compressed;
  if (reference.is_compressed(id))
    std::tie(compressed.id, compressed.elements) = std::pair(id, reference.shipped().constant(id));
  std::vector<OutputMetrics> metrics;
  for (const std::unique_ptr<Baseline>& baseline : baselines) {
    experiment.advance(Work::kMeasureCosts, baseline->checkpoint, {0, position}, {&baseline->undoing});
    UnquantizedActivations all_but_one = baseline->undoing;
    all_but_one.spare(id);
    const Steps outputs = experiment.finish(Work::kMeasureCosts, baseline->checkpoint, {&all_but_one, &compressed});
    merge_metrics(metrics, measure_sample(experiment.function(), {}, baseline->targets, outputs, {}));
  }
  Cost cost;
  for (const OutputMetrics& output : metrics) {
    if (const Series* psnr = output.find("psnr"))
      cost.error = std::max(cost.error, std::pow(10, -output.estimate(*psnr).value / 20));
    if (const Series* kl = output.find("kl"); kl != nullptr && output.rows != OutputMetrics::Rows::kValues)
      cost.kl = std::max(cost.kl.value_or(0), output.estimate(*kl).value);
  }
  return cost;
}

}  // namespace

void measure_costs(const Reference& reference, std::span<const Steps> samples, std::vector<Cost>& costs) {
  Experiment& shipped = reference.shipped();
  const Function& function = reference.experiment().function();
  const auto products =
      std::ranges::count_if(function.body.operations, [](const Operation& op) { return !!op.def->multiply_adds; });
  std::vector<std::unique_ptr<Baseline>> baselines;
  Clipping clipping;
  double work = 0;
  for (const Steps& sample : samples) {
    if (work > policy::kMostCostMultiplyAdds) break;
    baselines.push_back(std::make_unique<Baseline>(reference, sample[0]));
    work += baselines.back()->multiply_adds * static_cast<double>(products);
    if (!reference.activations().empty())
      shipped.run(Work::kMeasureCosts, shipped.precision_on_trial(), {sample[0]}, {&clipping});
  }
  const auto clipped = clipping.shares();
  std::set<ValueId> measured;
  for (size_t position = 0; position < function.body.operations.size(); ++position) {
    const Operation& op = function.body.operations[position];
    std::vector<ValueId> compressed = op.def->role == Role::kQuantize ? op.results : std::vector<ValueId>();
    for (const Argument& argument : op.arguments) {
      if (reference.is_compressed(argument.value) && reference.is_restored(argument.value))
        compressed.push_back(argument.value);
    }
    for (const ValueId id : compressed) {
      if ((op.def->role == Role::kQuantize && !reference.activations().undoes(id)) || !measured.insert(id).second)
        continue;
      Cost cost = cost_of(reference, baselines, position, id);
      cost.op = function.label(op);
      if (reference.is_compressed(id)) {
        cost.weight = reference.find(id)->name;
        cost.module = module_of_weight(cost.weight);
        cost.bytes = stored_bytes(shipped, id);
      } else if (const auto share = std::ranges::find(clipped, &op, &std::pair<const Operation*, double>::first);
                 share != clipped.end()) {
        cost.clipped = share->second;
      }
      const auto size_of = [](const Cost& each) { return each.kl.value_or(each.error); };
      costs.insert(std::ranges::upper_bound(costs, size_of(cost), std::greater(), size_of), std::move(cost));
    }
  }
}

}  // namespace milrun::golden
