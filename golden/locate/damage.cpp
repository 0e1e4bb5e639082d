#include "golden/locate/damage.h"

namespace milrun::golden {

Damage::Damage(const ProgramTrace& trace)
    : trace_(trace), errors_(trace.size()), overflowed_(trace.size()), peaks_(trace.size()) {
  const auto measure = [&](int node, const Tensor& value) {
    const Sketch sketch(value);
    errors_[node] = relative_gap(sketch, trace[node].exact);
    overflowed_[node] = sketch.non_finite > trace[node].exact.non_finite;
    peaks_[node] = sketch.peak;
  };
  // A near tie must not take the blame for what goes wrong behind it.
  std::optional<NearTies> ties = trace.judgement().ties;
  const bool settles = ties && !trace.judgement().summary.has("scale_of");
  trace.resume(Work::kTraceModel, {trace.experiment().precision_on_trial(), trace.judgement().inputs}, measure,
               {settles ? &*ties : nullptr});
}

bool Damage::is_over_budget(int node) const { return errors_[node] > trace_.judgement().criteria.budget; }

bool Damage::changes_whole_numbers(int node) const {
  return trace_[node].exact.is_whole && errors_[node] > 0 && trace_[node].exact.peak < 0x1p31;
}

std::optional<Damage::Entry> Damage::entry() const {
  const std::vector<int> ends = wrong_outputs(trace_);
  if (ends.empty()) return std::nullopt;
  // Damage that a later op hides, as a softmax does that of its mask, is not the cause.
  const auto is_damaged = [&](int node) { return is_over_budget(node) || changes_whole_numbers(node); };
  const std::vector<int> chain = reach_back(trace_, ends, is_damaged);
  int node = chain.front();

  const std::vector<int> upstream = reach_back(trace_, {node}, [&](int n) { return errors_[n] > 0; });
  const auto step_up_to = [&](const std::vector<int>& nodes, const auto& is_cause) {
    if (const auto found = std::ranges::find_if(nodes, is_cause); found != nodes.end()) node = *found;
  };
  if (trace_.judgement().kind == Kind::kOverflow &&
      std::ranges::none_of(chain, [&](int n) { return overflowed_[n]; })) {
    step_up_to(upstream, [&](int n) { return overflowed_[n]; });
  } else if (!overflowed_[node]) {
    step_up_to(upstream, [&](int n) { return changes_whole_numbers(n); });
  }
  return trace_[node].op != nullptr ? std::optional(Entry{node, explain(node)}) : std::nullopt;
}

Finding Damage::explain(int node) const {
  const Sketch& exact = trace_[node].exact;
  const DType dtype = trace_.function()[trace_[node].id].type.dtype;
  const auto found = [&](Rule rule, const Facts& facts = {}) {
    return Finding{rule, {{"peak", exact.peak}, {"dtype", std::string(name_of(dtype))}}, trace_.name(node)}.with(facts);
  };
  if (overflowed_[node]) return found(Rule::kValueOverflows, {{"highest", highest_value(dtype)}});
  if (is_float(dtype) && changes_whole_numbers(node) && ulp(exact.peak, dtype) > 1) {
    return found(Rule::kWholeNumbersLost, {{"highest", 2 / ulp(1, dtype)}});
  }
  if (!is_float(dtype)) return found(Rule::kDecisionChanged);
  if (exact.peak < ulp(0, dtype) / ulp(1, dtype))
    return found(Rule::kValueUnderflows, {{"to_zero", peaks_[node] == 0}});
  // A sketch waters down an error that only a few elements of a large value have.
  if (!is_over_budget(node)) return found(Rule::kErrorBuildsUp);
  return found(Rule::kErrorGrows, {{"inherited", inherited_error(node)}, {"error", errors_[node]}});
}

double Damage::inherited_error(int node) const {
  double inherited = 0;
  for (const int argument : trace_[node].arguments) inherited = std::max(inherited, errors_[argument]);
  return inherited;
}

}  // namespace milrun::golden
