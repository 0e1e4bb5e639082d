#include "runtime/io/naming.h"

#include <unordered_map>

#include "base/error.h"

namespace milrun {

Function with_unique_names(Function function) {
  std::unordered_map<std::string, ValueId> owners;
  std::vector<bool> is_settled(function.values.size() + function.body.outputs.size());
  const auto settle = [&](ValueId id) { is_settled[id] = owners.emplace(function[id].name, id).second; };

  std::ranges::for_each(function.body.inputs, settle);
  for (size_t i = 0; i < function.body.outputs.size(); ++i) {
    ValueId& id = function.body.outputs[i];
    const std::string& name = function.interface.outputs[i].name;
    if (is_settled[id] && function[id].name == name) continue;
    if (is_settled[id]) {  // An input, or an output twice: it cannot bear both names.
      Operation copy{.type = "identity", .opset = function.opset, .arguments = {{"x", id}}};
      id = function.add_value({.type = function[id].type});
      copy.results = {id};
      function.body.operations.push_back(std::move(copy));
    }
    function.values[id].name = name;
    settle(id);
  }
  // Only an argument can be written inline.
  for_each_operation(function.body, [&](const Operation& op) {
    for (const Block& block : op.blocks) {
      for (const ValueId id : block.outputs) {
        if (function[id].name.empty()) function.values[id].name = "constant";
      }
    }
  });

  std::vector<ValueId> clashing;
  for (ValueId id = 0; id < std::ssize(function.values); ++id) {
    if (is_settled[id] || (function[id].name.empty() && function[id].constant.defined())) continue;
    if (!function[id].name.empty()) settle(id);
    if (!is_settled[id]) clashing.push_back(id);
  }
  std::unordered_map<std::string, int> last_suffix;
  for (const ValueId id : clashing) {
    const std::string stem = function[id].name;
    while (!is_settled[id]) {
      function.values[id].name = str(stem, '_', ++last_suffix[stem]);
      settle(id);
    }
  }
  return function;
}

}  // namespace milrun
