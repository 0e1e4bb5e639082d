#include "golden/remedy/remedy.h"

#include "golden/coremltools_names.h"
#include "golden/locate/culprit.h"
#include "golden/remedy/cure.h"

namespace milrun::golden {
namespace {

// What overflows in one layer tends to in every other, so each op that gives or reads too large a value counts.
std::vector<const Operation*> suspects(const ProgramTrace& trace, int culprit) {
  const auto is_too_large = [&](int node) {
    return trace.function()[trace[node].id].type.dtype == kFp16 && trace[node].exact.peak > highest_value(kFp16);
  };
  std::vector<const Operation*> ops{trace[culprit].op};
  for (int node = 0; node < trace.size() && trace.judgement().kind == Kind::kOverflow; ++node) {
    const Operation* op = trace[node].op;
    if (op == nullptr || std::ranges::count(ops, op) > 0) continue;
    if (is_too_large(node) || std::ranges::any_of(trace[node].arguments, is_too_large)) ops.push_back(op);
  }
  return ops;
}

Finding measure_clipping(const Traces& traces) {
  Experiment& experiment = traces.program.experiment();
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

}  // namespace

void remedy_rounding(const Traces& traces, const Judgement& judgement, Diagnosis& diagnosis) {
  const std::optional<Damage::Entry> entry = traces.damage.entry();
  if (!entry) return;
  blame(traces, entry->node, diagnosis);
  diagnosis.hints.push_back(entry->finding);
  Experiment& experiment = traces.program.experiment();
  if (experiment.precision_on_trial() != Precision::kDeclared) return;

  const std::optional<Cure> cure = find_cure(experiment, judgement, suspects(traces.program, entry->node));
  if (cure && !cure->ops.empty()) {
    if (cure->needs_fp32_outputs) diagnosis.hints.push_back({Rule::kNeedsFp32Outputs});
    Names labels;
    for (const Operation* op : cure->ops) labels.push_back(experiment.function().label(*op));
    diagnosis.cure =
        Finding{Rule::kKeepAtFp32, {{"ops", labels}}}.with(selector_facts(experiment.function(), cure->ops));
  } else if (std::ranges::any_of(diagnosis.ops, [](const OpReport& op) { return op.result.dtype == kFp16; })) {
    diagnosis.hints.push_back({Rule::kConstantsNeedFp32});
  }
}

void remedy_compression(const Traces& traces, Diagnosis& diagnosis) {
  if (traces.judgement.compression->has_quantizers()) diagnosis.hints.push_back(measure_clipping(traces));
  const ProgramTrace& trace = traces.program;
  const auto is_compressed = [&](const Argument& argument) {
    return traces.judgement.compression->is_compressed(argument.value);
  };
  std::optional<int> worst;
  double worst_gain = 0;
  for (int node = 0; node < trace.size(); ++node) {
    const Operation* op = trace[node].op;
    const bool dequantizes = op != nullptr && op->def->role == Role::kDequantize && !trace[node].arguments.empty();
    if (!dequantizes && (op == nullptr || std::ranges::none_of(op->arguments, is_compressed))) continue;
    const int first = dequantizes ? trace[node].arguments[0] : node;
    const double gain = traces.damage.error(node) - traces.damage.inherited_error(first);
    if (gain <= worst_gain) continue;
    worst_gain = gain;
    worst = first;
  }
  if (!worst || worst_gain < policy::kNotableShareOfBudget * traces.judgement.criteria.budget)
    return diagnosis.hints.push_back({Rule::kCompressLess});
  blame(traces, *worst, diagnosis);
  const Rule rule = trace[*worst].op->def->role == Role::kQuantize ? Rule::kCostliestQuantizer : Rule::kCostliestWeight;
  diagnosis.hints.push_back({rule, {{"error", worst_gain}}, diagnosis.culprit});
}

}  // namespace milrun::golden
