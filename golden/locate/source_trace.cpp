#include "golden/locate/source_trace.h"

#include <cmath>
#include <set>
#include <unordered_map>

namespace milrun::golden {
namespace {

// Tighter than the verdict's limit. Missing a twin costs little, since a later one clears it; a false twin moves the
// blame to the next op.
constexpr double kTwinLimit = 3;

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

 private:
  Id add(SourceTrace::Node node, const Tensor& value) {
    on_tensor_(count_, std::move(node), value);
    return count_++;
  }

  OnTensor on_tensor_;
  Id count_ = 0;
};

}  // namespace

SourceTrace::SourceTrace(SourceModel& source, const ProgramTrace& program, bool by_shape)
    : source_(source), program_(program), by_shape_(by_shape) {
  const auto record = [&](bool at_fp64) {
    nodes_.clear();
    Counter counter([&](int, Node node, const Tensor& value) {
      node.sketch = Sketch(value);
      if (node.op) node.is_static = std::ranges::all_of(node.arguments, [&](int id) { return nodes_[id].is_static; });
      nodes_.push_back(std::move(node));
    });
    program.subject().announce("tracing the source");
    program.subject().make_room();
    const bool traced = source.trace(program.judgement().source_inputs, at_fp64, counter);
    outputs_ = counter.outputs;
    // At fp64 a source may be another function, as when an epsilon follows the dtype.
    return traced && std::ranges::all_of(program.judgement().targets, [&](const Target& target) {
             return !at_fp64 || node_of(target) < 0 ||
                    relative_gap(nodes_[node_of(target)].sketch, Sketch(target.expected)) < 0.02;
           });
  };
  at_fp64_ = record(true);
  has_inside_ = at_fp64_ || record(false);
  if (!has_inside_) {
    nodes_.clear();
    for (const Target& target : program.judgement().targets) nodes_.push_back({.sketch = Sketch(target.expected)});
  }
  match();
}

int SourceTrace::node_of(const Target& target) const {
  const Judgement& judgement = program_.judgement();
  if (!has_inside_) return static_cast<int>(&target - judgement.targets.data());
  const size_t position = target.step * (outputs_.size() / judgement.inputs.size()) + target.source_output;
  return position < outputs_.size() ? outputs_[position] : -1;
}

std::vector<int> SourceTrace::wrong_outputs() const {
  const Judgement& judgement = program_.judgement();
  std::vector<int> wrong;
  for (size_t t = 0; t < judgement.outputs.size(); ++t) {
    const int node = node_of(judgement.targets[t]);
    if (!judgement.outputs[t].ok && node >= 0) wrong.push_back(node);
  }
  return wrong;
}

bool SourceTrace::is_twin(int program_node, const Sketch& value, int node) const {
  const Sketch& theirs = nodes_[node].sketch;
  return (!by_shape_ || same_shape(value.shape, theirs.shape)) &&
         program_.noise_ratio(program_node, value, theirs, kTwinLimit) <= kTwinLimit;
}

void SourceTrace::match() {
  std::unordered_map<int64_t, std::vector<int>> by_count;
  for (int node = 0; node < size(); ++node) by_count[nodes_[node].sketch.shape.count()].push_back(node);
  twin_of_.assign(program_.size(), -1);
  behind_ = twin_of_;
  for (int ours = 0; ours < program_.size(); ++ours) {
    const Sketch& value = program_[ours].exact;
    double nearest = INFINITY;
    for (const int node : by_count[value.shape.count()]) {
      if (!is_twin(ours, value, node)) continue;
      nodes_[node].twins.push_back(ours);
      // Similar layers can give similar values. Copies tie, and the first of them is the op that computed.
      const double ratio = program_.noise_ratio(ours, value, nodes_[node].sketch, kTwinLimit);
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
    for (const int node : nodes) captured[node] = program_.judgement().targets[node].expected;
    return captured;
  }
  Counter counter([&](int node, const Node&, const Tensor& value) {
    if (std::ranges::count(nodes, node) > 0) captured[node] = value.clone();
  });
  program_.subject().announce("capturing the source's values");
  program_.subject().make_room();
  source_.trace(program_.judgement().source_inputs, at_fp64_, counter);
  require(captured.size() == std::set(nodes.begin(), nodes.end()).size(),
          "the source does not run the same ops each time");
  return captured;
}

}  // namespace milrun::golden
