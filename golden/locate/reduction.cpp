#include "golden/locate/reduction.h"

#include <set>

#include "golden/locate/divergence.h"

namespace milrun::golden {
namespace {

bool offer_divergence(const Traces& traces, Kind kind, const FailsAlike& fails_alike) {
  const std::optional<Divergence> divergence = find_divergence(traces.program, *traces.source);
  if (!divergence || !divergence->expected.defined()) return false;
  // The source's value may have another shape than ours without being a fault.
  const Shape& ours = traces.program[divergence->program_nodes.back()].exact.shape;
  const bool reshape = kind == Kind::kLogic && ours.count() == divergence->expected.count();
  const Tensor expected = reshape ? divergence->expected.reshaped(ours) : divergence->expected;
  try {
    return fails_alike(
        cut_divergence(traces.program, *traces.source, *divergence, traces.judgement.reference->shipped()), expected);
  } catch (const Error&) {
    return false;  // These ops cannot stand alone.
  }
}

// An output that the source gives as integers is held to its exact value.
Tensor as_source_gives(const ProgramTrace& trace, int node, const Tensor& value) {
  for (const Target& target : trace.judgement().targets) {
    if (trace.node_of(target) == node && target.is_discrete()) return target.expected;
  }
  return value;
}

// What a neighbourhood should give is its value at fp64.
bool offer_neighbourhoods(const ProgramTrace& trace, const std::string& name, const FailsAlike& fails_alike) {
  int culprit = trace.size() - 1;
  while (culprit >= 0 && (trace[culprit].op == nullptr || trace.name(culprit) != name)) --culprit;
  if (culprit < 0) return false;

  std::vector<int> ends{culprit};
  for (int node = culprit + 1; node < trace.size() && ends.size() < policy::kReductionReach; ++node) {
    if (std::ranges::any_of(trace[node].arguments, [&](int n) { return std::ranges::count(ends, n) > 0; }))
      ends.push_back(node);
  }
  std::set<std::vector<int>> distinct;
  for (const int end : ends) {
    const std::vector<int> upstream = reach_back(trace, {end}, [&](int node) { return trace[node].op != nullptr; });
    const auto before = static_cast<size_t>(std::ranges::lower_bound(upstream, culprit) - upstream.begin());
    for (size_t lead = 0; lead <= std::min(before, policy::kReductionReach); ++lead) {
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
             fails_alike(cut_slice(trace, region, values, trace.judgement().reference->shipped()),
                         as_source_gives(trace, region.back(), values.at(region.back())));
    } catch (const Error&) {
      return false;
    }
  });
}

}  // namespace

bool find_failing_part(const Traces& traces, Kind kind, const std::string& culprit, const FailsAlike& fails_alike) {
  const bool diverges = traces.source && (kind == Kind::kLogic || kind == Kind::kShape);
  return diverges ? offer_divergence(traces, kind, fails_alike)
                  : offer_neighbourhoods(traces.program, culprit, fails_alike);
}

}  // namespace milrun::golden
