#pragma once

namespace milrun {

// Calls `visit(ValueId&)` for each value that an operation reads, in its blocks too.
template <class OperationType, class Visit>
void for_each_read(OperationType& op, const Visit& visit) {
  for (auto& argument : op.arguments) visit(argument.value);
  for (auto& block : op.blocks) {
    for (auto& nested : block.operations) for_each_read(nested, visit);
    for (auto& output : block.outputs) visit(output);
  }
}

}  // namespace milrun
