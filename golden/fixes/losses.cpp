#include "golden/fixes/losses.h"

#include "golden/fixes/costs.h"
#include "golden/locate/culprit.h"

namespace milrun::golden {
namespace {

Finding measure_clipping(const Traces& traces) {
  Experiment& experiment = traces.judgement.reference->shipped();
  Clipping clipping;
  experiment.run(Work::kTraceModel, experiment.precision_on_trial(), traces.judgement.inputs, {&clipping});
  Names ops;
  std::vector<double> shares;
  for (const auto& [op, share] : clipping.shares()) {
    ops.push_back(experiment.function().label(*op));
    shares.push_back(share);
  }
  return {Rule::kQuantizedActivations, {{"ops", ops}, {"clipped", shares}}};
}

// Where the source has no weights to put back, the op that adds most to its arguments' error.
std::optional<int> steepest_compressed_op(const Traces& traces, double& gain) {
  const ProgramTrace& trace = traces.program;
  const auto is_compressed = [&](const Argument& argument) {
    return traces.judgement.reference->is_compressed(argument.value);
  };
  std::optional<int> steepest;
  gain = policy::kNotableShare * traces.judgement.criteria.budget;
  for (int node = 0; node < trace.size(); ++node) {
    if (trace[node].op == nullptr || std::ranges::none_of(trace[node].op->arguments, is_compressed)) continue;
    const double own = traces.damage.error(node) - traces.damage.inherited_error(node);
    if (own < gain) continue;
    gain = own;
    steepest = node;
  }
  return steepest;
}

std::optional<int> costliest_op(const ProgramTrace& trace, const std::vector<Cost>& costs) {
  const auto size_of = [](const Cost& cost) { return cost.kl.value_or(cost.error * cost.error); };
  double total = 0;
  for (const Cost& cost : costs) total += size_of(cost);
  for (int node = 0; node < trace.size() && size_of(costs[0]) >= policy::kNotableShare * total; ++node) {
    if (trace[node].op != nullptr && trace.name(node) == costs[0].op) return node;
  }
  return std::nullopt;
}

}  // namespace

void locate_rounding(const Traces& traces, Diagnosis& diagnosis) {
  const std::optional<Damage::Entry> entry = traces.damage.entry();
  if (!entry) return;
  blame(traces, entry->node, diagnosis);
  diagnosis.hints.push_back(entry->finding);
}

void locate_compression(const Traces& traces, Diagnosis& diagnosis) {
  const Judgement& judgement = traces.judgement;
  if (!judgement.reference->activations().empty()) diagnosis.hints.push_back(measure_clipping(traces));
  measure_costs(*judgement.reference, {&judgement.inputs, 1}, diagnosis.costs);
  for (Cost& cost : diagnosis.costs) {
    const auto row = std::ranges::find(diagnosis.ops, cost.op, &OpReport::name);
    if (cost.module.empty() && row != diagnosis.ops.end()) cost.module = row->module;
  }
  if (judgement.kind != Kind::kCompression) return;

  double error = diagnosis.costs.empty() ? 0 : diagnosis.costs[0].error;
  const std::optional<int> worst =
      diagnosis.costs.empty() ? steepest_compressed_op(traces, error) : costliest_op(traces.program, diagnosis.costs);
  if (!worst) return diagnosis.hints.push_back({Rule::kCompressLess});
  blame(traces, *worst, diagnosis);
  const Rule rule =
      traces.program[*worst].op->def->role == Role::kQuantize ? Rule::kCostliestQuantizer : Rule::kCostliestWeight;
  diagnosis.hints.push_back({rule, {{"error", error}}, diagnosis.culprit});
}

}  // namespace milrun::golden
