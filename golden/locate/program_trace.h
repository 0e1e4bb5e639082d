#pragma once

#include <functional>
#include <map>
#include <vector>

#include "golden/locate/sketch.h"
#include "golden/verdict/judge.h"

namespace milrun::golden {

// The values of the reference program's run at fp64, as a graph in the order of the run. An op with blocks counts as
// one, and a `read_state` follows from the write before it.
class ProgramTrace {
 public:
  struct Node {
    ValueId id;
    int step;
    const Operation* op;         // Null for an input.
    std::vector<int> arguments;  // Earlier nodes. Constants are not nodes.
    Sketch exact;
    std::vector<double> noise;  // By sum of the sketch.
  };
  // May replace the tensor.
  using Visit = std::function<void(int node, Tensor& value)>;

  explicit ProgramTrace(const Judgement& judgement);

  Experiment& experiment() const { return experiment_; }
  const Function& function() const { return experiment_.function(); }
  const Judgement& judgement() const { return judgement_; }
  // Where the function is right, twins only name modules, so a large program does without noise runs.
  bool is_rough() const {
    return judgement_.is_large && judgement_.kind != Kind::kLogic && judgement_.kind != Kind::kShape;
  }
  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int node) const { return nodes_[node]; }
  const std::string& name(int node) const { return function()[nodes_[node].id].name; }
  // -1 for an output that is a constant.
  int node_of(const Target& target) const { return find(target.step, function().body.outputs[target.output]); }

  // Runs from a checkpoint on, and hands `visit` each node that is a tensor. `extra` sees the ops first, until it has
  // seen enough. At any precision but fp64 it is the run on trial.
  void resume(Work work, Checkpoint from, const Visit& visit, Observers extra = {}) const;
  // The run at fp64, just before a node comes about. Asking for ever later nodes costs one run in all.
  const Checkpoint& checkpoint_before(int node) const;
  // The whole tensors of some nodes, at fp64.
  std::map<int, Tensor> capture(const std::vector<int>& nodes) const;

  // How far a sketch, `value`, is from `other` in units of the node's noise. It may stop early once above `enough`.
  double noise_ratio(int node, const Sketch& value, const Sketch& other, double enough) const;
  // Whether `value` has closed nearly all of the gap between a node and `wanted`.
  bool has_come_near(int node, const Sketch& value, const Sketch& wanted) const;
  // False for a view, a cast and the like, which are seldom at fault.
  bool computes(int node) const;

 private:
  int find(int step, ValueId id) const;
  void record();
  void measure_noise();

  Experiment& experiment_;
  const Judgement& judgement_;
  std::vector<Node> nodes_;
  std::map<std::pair<int, ValueId>, int> by_value_;
  mutable Checkpoint latest_;
};

// The nodes of the outputs that failed, in the trace of either side.
template <class Trace>
std::vector<int> wrong_outputs(const Trace& trace) {
  const Judgement& judgement = trace.judgement();
  std::vector<int> nodes;
  for (size_t t = 0; t < judgement.outputs.size(); ++t) {
    const int node = trace.node_of(judgement.targets[t]);
    if (!judgement.outputs[t].ok && node >= 0) nodes.push_back(node);
  }
  return nodes;
}

// The nodes from which one of `ends` can be reached through nodes that `passes`, those ends included, in order.
template <class Trace, class Passes>
std::vector<int> reach_back(const Trace& trace, const std::vector<int>& ends, const Passes& passes) {
  std::vector<bool> reached(trace.size());
  for (const int end : ends) reached[end] = true;
  std::vector<int> found;
  for (int node = trace.size() - 1; node >= 0; --node) {
    if (!reached[node]) continue;
    found.push_back(node);
    for (const int argument : trace[node].arguments) reached[argument] = reached[argument] || passes(argument);
  }
  return {found.rbegin(), found.rend()};
}

}  // namespace milrun::golden
