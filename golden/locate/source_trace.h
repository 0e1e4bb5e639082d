#pragma once

#include <map>
#include <optional>
#include <vector>

#include "golden/locate/program_trace.h"

namespace milrun::golden {

// The values of the source's run, as a graph in the order of the run, each with the program's values that equal it.
// Of a source that shows no inside, there are only the outputs.
class SourceTrace {
 public:
  struct Node {
    std::optional<SourceOp> op;  // Absent for an input or a weight.
    std::string name;
    std::vector<int> arguments;
    Sketch sketch;
    int step = 0;
    bool is_static = false;  // It depends on no input.
    std::vector<int> twins;  // The program's nodes that equal it, within their noise.
  };

  // With `by_shape`, values must agree in shape too, and not only in their elements.
  SourceTrace(const ProgramTrace& program, bool by_shape);

  const Judgement& judgement() const { return program_.judgement(); }
  bool has_inside() const { return has_inside_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int node) const { return nodes_[node]; }
  // -1 if the output is not a tensor.
  int node_of(const Target& target) const;

  // The nearest of the source's nodes that equal a node of the program; -1 if none does.
  int twin_of(int program_node) const { return twin_of_[program_node]; }
  // The source's op that a node of the program is part of; null if that is unknown.
  const SourceOp* op_behind(int program_node) const;
  bool is_twin(int program_node, const Sketch& value, int node) const;

  // The whole tensors of some nodes.
  std::map<int, Tensor> capture(const std::vector<int>& nodes) const;

 private:
  std::vector<std::vector<int>> nodes_by_step() const;
  void match();

  const ProgramTrace& program_;
  bool by_shape_;
  bool has_inside_ = true;
  bool at_fp64_ = true;
  std::vector<Node> nodes_;
  std::vector<int> outputs_;  // Of all steps, in order.
  std::vector<int> twin_of_;
  std::vector<int> behind_;
};

}  // namespace milrun::golden
