#include "runtime/ir/program.h"

#include "base/error.h"

namespace milrun {

int Operation::find_argument(std::string_view parameter, int nth) const {
  const auto first = std::ranges::find(arguments, parameter, &Argument::name);
  const bool found = nth < arguments.end() - first && first[nth].name == parameter;
  return found ? static_cast<int>(first - arguments.begin()) + nth : -1;
}

ValueId Function::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

const Function& Program::function(std::string_view name) const {
  const std::string_view wanted = name.empty() ? default_function : name;
  std::vector<std::string> known;
  for (const Function& candidate : functions) {
    if (candidate.name == wanted) return candidate;
    known.push_back(candidate.name);
  }
  throw Error("the model has no function '", wanted, "'; it has: ", join(known));
}

Producers producers_of(const Function& function) {
  Producers producers(function.values.size());
  for_each_operation(function.body, [&](const Operation& op) {
    for (const ValueId id : op.results) producers[id] = &op;
  });
  return producers;
}

std::string describe(const Function& function, const Operation& op) {
  return str(op.type, " '", function.label(op), "' (function ", function.name, ", op ", op.index, ", ", op.opset, ")");
}

}  // namespace milrun
