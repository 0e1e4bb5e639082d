#include "golden/locate/source_trace.h"

#include <cmath>
#include <set>

namespace milrun::golden {
namespace {

// Numbers the tensors, and passes each on.
class Counter : public SourceListener {
 public:
  using OnTensor = std::function<void(int node, SourceTrace::Node, const Tensor&)>;
  explicit Counter(OnTensor on_tensor) : on_tensor_(std::move(on_tensor)) {}

  Id on_input(const Tensor& value) override { return add({}, value); }
  Id on_weight(const std::string& name, const Tensor& value) override {
    return add({.name = name, .is_static = true}, value);
  }
  Id on_result(const SourceOp& op, const std::vector<Id>& arguments, const std::string& name,
               const Tensor& value) override {
    SourceTrace::Node node{op, name, arguments};
    std::erase_if(node.arguments, [&](Id id) { return id < 0 || id >= count_; });
    return add(std::move(node), value);
  }
  void on_output(Id id) override { outputs.push_back(id < count_ ? id : -1); }

  std::vector<int> outputs;
  std::vector<int> outputs_before;  // By node: how many there were.

 private:
  Id add(SourceTrace::Node node, const Tensor& value) {
    outputs_before.push_back(static_cast<int>(outputs.size()));
    on_tensor_(count_, std::move(node), value);
    return count_++;
  }

  OnTensor on_tensor_;
  Id count_ = 0;
};

}  // namespace

SourceTrace::SourceTrace(const ProgramTrace& program, bool by_shape) : program_(program), by_shape_(by_shape) {
  const auto record = [&](bool at_fp64) {
    nodes_.clear();
    Counter counter([&](int, Node node, const Tensor& value) {
      node.sketch = Sketch(value);
      if (node.op) node.is_static = std::ranges::all_of(node.arguments, [&](int id) { return nodes_[id].is_static; });
      nodes_.push_back(std::move(node));
    });
    const bool traced = program.experiment().trace_source(judgement().source_inputs, at_fp64, counter);
    outputs_ = counter.outputs;
    const auto steps = static_cast<int>(judgement().inputs.size());
    const int outputs_per_step = std::max(static_cast<int>(outputs_.size()) / steps, 1);
    for (int node = 0; node < size(); ++node)
      nodes_[node].step = std::min(counter.outputs_before[node] / outputs_per_step, steps - 1);
    // A source may be another function at fp64, as when an epsilon follows the dtype.
    return traced && std::ranges::all_of(judgement().targets, [&](const Target& target) {
             return !at_fp64 || node_of(target) < 0 ||
                    relative_gap(nodes_[node_of(target)].sketch, Sketch(target.expected)) < policy::kDefaultBudget;
           });
  };
  at_fp64_ = !program.is_rough() && record(true);
  has_inside_ = at_fp64_ || record(false);
  if (!has_inside_) {
    nodes_.clear();
    for (const Target& target : judgement().targets)
      nodes_.push_back({.sketch = Sketch(target.expected), .step = target.step});
  }
  match();
}

int SourceTrace::node_of(const Target& target) const {
  if (!has_inside_) return static_cast<int>(&target - judgement().targets.data());
  const size_t position = target.step * (outputs_.size() / judgement().inputs.size()) + target.source_output;
  return position < outputs_.size() ? outputs_[position] : -1;
}

bool SourceTrace::is_twin(int program_node, const Sketch& value, int node) const {
  const Sketch& theirs = nodes_[node].sketch;
  return (!by_shape_ || same_shape(value.shape, theirs.shape)) &&
         program_.noise_ratio(program_node, value, theirs, policy::kTwinLimit) <= policy::kTwinLimit;
}

// Each step's own values, and those that it reads from earlier ones, in order.
std::vector<std::vector<int>> SourceTrace::nodes_by_step() const {
  std::vector<std::set<int>> met(judgement().inputs.size());
  for (int node = 0; node < size(); ++node) {
    met[nodes_[node].step].insert(node);
    met[nodes_[node].step].insert(nodes_[node].arguments.begin(), nodes_[node].arguments.end());
  }
  std::vector<std::vector<int>> nodes;
  for (const std::set<int>& step : met) nodes.emplace_back(step.begin(), step.end());
  return nodes;
}

void SourceTrace::match() {
  std::map<std::pair<int, int64_t>, std::vector<int>> by_step_and_count;
  for (int step = 0; const std::vector<int>& nodes : nodes_by_step()) {
    for (const int node : nodes) by_step_and_count[{step, nodes_[node].sketch.shape.count()}].push_back(node);
    ++step;
  }
  twin_of_.assign(program_.size(), -1);
  behind_ = twin_of_;
  for (int ours = 0; ours < program_.size(); ++ours) {
    const Sketch& value = program_[ours].exact;
    double nearest = INFINITY;
    for (const int node : by_step_and_count[{program_[ours].step, value.shape.count()}]) {
      if (!is_twin(ours, value, node)) continue;
      nodes_[node].twins.push_back(ours);
      // Similar layers can give similar values. Copies tie, and the first of them is the op that computed.
      const double ratio = program_.noise_ratio(ours, value, nodes_[node].sketch, policy::kTwinLimit);
      if (ratio < nearest) twin_of_[ours] = node;
      nearest = std::min(nearest, ratio);
    }
    const bool is_telling = !value.is_uniform || value.shape.count() == 1;
    if (twin_of_[ours] >= 0 && nodes_[twin_of_[ours]].op && is_telling) behind_[ours] = twin_of_[ours];
  }
  // A value with no twin is a step on the way to the first one that has.
  const std::vector<int> own = behind_;
  for (int ours = program_.size() - 1; ours >= 0; --ours) {
    for (const int argument : program_[ours].arguments) {
      if (own[argument] < 0 && behind_[ours] >= 0) behind_[argument] = behind_[ours];
    }
  }
}

const SourceOp* SourceTrace::op_behind(int program_node) const {
  return behind_[program_node] >= 0 ? &*nodes_[behind_[program_node]].op : nullptr;
}

std::map<int, Tensor> SourceTrace::capture(const std::vector<int>& nodes) const {
  std::map<int, Tensor> captured;
  if (!has_inside_) {
    for (const int node : nodes) captured[node] = judgement().targets[node].expected;
    return captured;
  }
  Counter counter([&](int node, const Node&, const Tensor& value) {
    if (std::ranges::count(nodes, node) > 0) captured[node] = value.clone();
  });
  program_.experiment().trace_source(judgement().source_inputs, at_fp64_, counter);
  require(captured.size() == std::set(nodes.begin(), nodes.end()).size(),
          "the source does not run the same ops each time");
  return captured;
}

}  // namespace milrun::golden
