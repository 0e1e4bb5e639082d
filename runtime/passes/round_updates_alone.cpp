#include <unordered_map>
#include <utility>

#include "runtime/passes/passes.h"

namespace milrun {

void round_updates_alone(Rewrite& rewrite) {
  const std::vector<int> uses = rewrite.count_uses();
  Function& function = rewrite.function();
  const auto argument = [](Operation& op, std::string_view name) -> ValueId& {
    return op.arguments[op.find_argument(name)].value;
  };
  const auto converts = [&](Operation& op, DType from, DType to) {
    return op.def->role == Role::kCast && function[argument(op, "x")].type.dtype == from &&
           function[op.results[0]].type.dtype == to;
  };
  std::unordered_map<ValueId, ValueId> narrow_forms;
  std::unordered_map<ValueId, Operation*> updates;  // Of a widened value, by their results.
  for (Operation& op : rewrite.operations()) {
    if (converts(op, kFp16, kFp32)) narrow_forms[op.results[0]] = argument(op, "x");
    if (rewrite.is_watched(op)) continue;
    if (op.type == "slice_update" && narrow_forms.contains(argument(op, "x")) && uses[op.results[0]] == 1)
      updates[op.results[0]] = &op;
    if (!converts(op, kFp32, kFp16) || !updates.contains(argument(op, "x"))) continue;

    Operation& cast = op;
    Operation& update = *updates[argument(cast, "x")];
    Type type = function[argument(update, "update")].type;
    type.dtype = kFp16;
    const ValueId rounded = function.add_value({function[update.results[0]].name, type});
    argument(cast, "x") = std::exchange(argument(update, "update"), rounded);
    argument(update, "x") = narrow_forms[argument(update, "x")];
    update.results = std::exchange(cast.results, {rounded});
    std::swap(cast, update);
  }
  rewrite.drop_unread([&](const Operation& op) { return op.def->role == Role::kCast; });
}

}  // namespace milrun
