#pragma once

#include "runtime/ir/program.h"

namespace milrun {

// The same function as a file needs it: each output bears its feature's name, and no two values share one. Names that
// are unique already stay, and so do those of the inputs.
Function with_unique_names(Function function);

// A file defines a named constant before the first operation that uses it, itself or in a block. Calls `constant(id)`
// and `operation(op)` for the body in that order. Constants that nothing uses are passed over.
template <class Constant, class Visit>
void for_each_statement(const Function& function, const Constant& constant, const Visit& operation) {
  std::vector<bool> is_defined(function.values.size());
  const auto use = [&](ValueId id) {
    if (is_defined[id] || !function[id].constant.defined() || function[id].name.empty()) return;
    is_defined[id] = true;
    constant(id);
  };
  const auto use_all = [&](const Operation& op) {
    for (const Argument& argument : op.arguments) use(argument.value);
    for (const Block& block : op.blocks) std::ranges::for_each(block.outputs, use);
  };
  for (const Operation& op : function.body.operations) {
    use_all(op);
    for (const Block& block : op.blocks) for_each_operation(block, use_all);
    operation(op);
  }
  std::ranges::for_each(function.body.outputs, use);
}

}  // namespace milrun
