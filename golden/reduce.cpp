#include "golden/reduce.h"

#include <set>

#include "golden/locate/divergence.h"

namespace milrun::golden {
namespace {

// How far from the culprit a reduction reaches, in ops, on each side.
constexpr size_t kReach = 10;

class Reducer {
 public:
  Reducer(Subject& subject, SourceModel* source, Reduction& result)
      : source_(source),
        result_(result),
        judgement_(judge(subject, source, result.original.inputs)),
        options_(subject.options()) {
    options_.plan.function.clear();
    if (judgement_.stuck_at == nullptr && !judgement_.targets.empty()) trace_.emplace(subject, judgement_);
  }

  bool find_part() {
    if (!trace_) return false;
    const Kind kind = result_.original.kind;
    if (source_ == nullptr || (kind != Kind::kLogic && kind != Kind::kShape)) return around_culprit();
    const SourceTrace source(*source_, *trace_, kind == Kind::kShape);
    const std::optional<Divergence> divergence = find_divergence(*trace_, source);
    if (!divergence || !divergence->expected.defined()) return false;
    // The source's value may have another shape than ours without being a fault.
    const Shape& ours = (*trace_)[divergence->program_nodes.back()].exact.shape;
    const bool reshape = kind == Kind::kLogic && ours.count() == divergence->expected.count();
    const Tensor expected = reshape ? divergence->expected.reshaped(ours) : divergence->expected;
    try {
      return fails_alike(cut_divergence(*trace_, source, *divergence), expected);
    } catch (const Error&) {
      return false;  // These ops cannot stand alone.
    }
  }

  Steps whole_expected() {
    Steps expected(judgement_.inputs.size());
    for (const Target& target : judgement_.targets) expected[target.step].push_back({target.name, target.expected});
    return judgement_.targets.empty() && source_ != nullptr ? source_->run(judgement_.source_inputs) : expected;
  }

 private:
  bool fails_alike(const Slice& slice, const Tensor& expected) {
    // As a case folder will hold them.
    const Steps outputs{{{slice.program->function().interface.outputs[0].name,
                          expected.as(is_float(expected.dtype()) ? kFp32 : expected.dtype())}}};
    ExpectedOutputs saved(outputs);
    ParityOptions options = options_;
    if (result_.original.kind != Kind::kKernel) options.oracle = nullptr;
    options.check_ops = options.oracle != nullptr;
    Report report = check_parity(slice.program, &saved, {slice.inputs}, options);
    if (report.kind != result_.original.kind) return false;
    result_ = {std::move(result_.original), slice.program, {slice.inputs}, outputs, std::move(report)};
    return true;
  }

  // Tries the smallest neighbourhoods of the culprit first. What they should give is their value at fp64.
  bool around_culprit() {
    const ProgramTrace& trace = *trace_;
    const std::vector<int> wrong = trace.wrong_outputs();
    int culprit = -1;
    for (int node = 0;
         node < trace.size() && (culprit < 0 || (!wrong.empty() && trace[node].step <= trace[wrong[0]].step)); ++node) {
      if (trace[node].op != nullptr && trace.name(node) == result_.original.culprit) culprit = node;
    }
    if (culprit < 0) return false;

    std::vector<int> ends{culprit};
    for (int node = culprit + 1; node < trace.size() && ends.size() < kReach; ++node) {
      if (std::ranges::any_of(trace[node].arguments, [&](int n) { return std::ranges::count(ends, n) > 0; }))
        ends.push_back(node);
    }
    std::set<std::vector<int>> distinct;
    for (const int end : ends) {
      const std::vector<int> upstream = reach_back(trace, {end}, [&](int node) { return trace[node].op != nullptr; });
      const auto before = static_cast<size_t>(std::ranges::lower_bound(upstream, culprit) - upstream.begin());
      for (size_t lead = 0; lead <= std::min(before, kReach); ++lead) {
        const int first = upstream[before - lead];
        distinct.insert(reach_back(trace, {end}, [&](int node) { return node >= first && trace[node].op != nullptr; }));
      }
    }
    std::vector<std::vector<int>> regions(distinct.begin(), distinct.end());
    std::ranges::stable_sort(regions, {}, &std::vector<int>::size);
    std::vector<int> needed = ends;
    for (const std::vector<int>& region : regions)
      std::ranges::copy(nodes_read_by(trace, region), std::back_inserter(needed));
    const std::map<int, Tensor> values = trace.capture(needed);
    return std::ranges::any_of(regions, [&](const std::vector<int>& region) {
      try {
        return values.contains(region.back()) &&
               fails_alike(cut_slice(trace, region, values), as_source_gives(region.back(), values.at(region.back())));
      } catch (const Error&) {
        return false;
      }
    });
  }

  // An output that the source gives as integers is held to its exact value.
  Tensor as_source_gives(int node, const Tensor& value) const {
    for (const Target& target : judgement_.targets) {
      if (trace_->node_of(target) == node && target.is_discrete()) return target.expected;
    }
    return value;
  }

  SourceModel* source_;
  Reduction& result_;
  Judgement judgement_;
  ParityOptions options_;
  std::optional<ProgramTrace> trace_;
};

}  // namespace

Reduction reduce(const std::shared_ptr<const Program>& program, SourceModel* source, const Steps& inputs,
                 const ParityOptions& options) {
  Reduction result{.original = check_parity(program, source, inputs, options)};
  if (result.original.verdict != Verdict::kFail) return result;
  Subject subject(program, options);
  Reducer reducer(subject, source, result);
  if (reducer.find_part()) return result;

  Program whole{{subject.function()}};
  whole.functions[0].name = whole.default_function;
  result.program = std::make_shared<const Program>(std::move(whole));
  result.inputs = result.original.inputs;
  result.expected = reducer.whole_expected();
  ExpectedOutputs saved(result.expected);
  ParityOptions plain = options;
  plain.plan.function.clear();
  result.report = check_parity(result.program, &saved, result.inputs, plain);
  require(result.report.kind == result.original.kind,
          "the failure does not repeat against saved outputs, so no case was written: ", result.report.summary);
  return result;
}

}  // namespace milrun::golden
