#include "runtime/passes/rewrite.h"

#include "runtime/ir/reads.h"

namespace milrun {
namespace {

void drop_folded(Block& block, const Schedule& schedule) {
  std::erase_if(block.operations, [&](const Operation& op) { return schedule.is_folded(op); });
  for (Operation& op : block.operations) {
    for (Block& nested : op.blocks) drop_folded(nested, schedule);
  }
}

bool has_declared_shapes(const Call& c) {
  return std::ranges::equal(c.op().arguments, c.operands(), [&](const Argument& argument, const Call::Operand& given) {
    return c.function()[argument.value].type.admits(std::get<Tensor>(*given.datum).shape());
  });
}

}  // namespace

Rewrite::Rewrite(const Schedule& schedule) : schedule_(schedule), function_(schedule.function()) {
  for (ValueId id = 0; id < std::ssize(function_.values); ++id) {
    if (const Datum* constant = schedule.constant(id)) function_.values[id].constant = std::get<Tensor>(*constant);
  }
  drop_folded(function_.body, schedule);
}

bool Rewrite::has_static_shapes(const Operation& op) const {
  const auto is_static = [&](ValueId id) {
    return function_[id].type.is_tensor() && function_[id].type.has_static_shape();
  };
  return std::ranges::all_of(op.arguments, is_static, &Argument::value) && std::ranges::all_of(op.results, is_static);
}

std::vector<int> Rewrite::count_uses() const {
  std::vector<int> uses(function_.values.size());
  for (const Operation& op : function_.body.operations) for_each_read(op, [&](ValueId id) { ++uses[id]; });
  for (const ValueId id : function_.body.outputs) ++uses[id];
  return uses;
}

bool Rewrite::holds(const Operation& op, const std::function<bool(const Call&)>& ask) const try {
  std::vector<Datum> constants;
  constants.reserve(op.arguments.size());
  std::vector<Call::Operand> operands;
  for (const Argument& argument : op.arguments) {
    const Tensor& constant = function_[argument.value].constant;
    operands.push_back({constant.defined() ? &constants.emplace_back(constant) : nullptr, constant.defined()});
  }
  return ask(Call(function_, op, operands));
} catch (const KnownOnlyAtRunTime&) {
  return false;
} catch (const Error&) {
  return false;  // The run will report it.
}

Fusable* Rewrite::fusable(const Operation& op) {
  const auto [entry, is_new] = fusables_.try_emplace(op.index);
  const Fusable* declared = op.def->tuned.target<Fusable>();
  if (is_new && declared != nullptr && has_static_shapes(op)) {
    const auto is_covered = [&](const Call& c) {
      return op.def->shapes(c)[0] == shape(op.results[0]) && declared->covers(c);
    };
    if (holds(op, is_covered)) entry->second = *declared;
  }
  return entry->second ? &*entry->second : nullptr;
}

OpDef& Rewrite::redefine(Operation& op) {
  op.def = &definitions_.emplace_back(*op.def);
  return definitions_.back();
}

void Rewrite::replace_factory(Operation& op, std::function<Kernel(Call&)> factory) {
  OpDef& own = redefine(op);
  own.tuned = [factory = std::move(factory)](Call& c) {
    if (!has_declared_shapes(c)) throw DeclaredShapeRefuted{};
    return factory(c);
  };
  own.reference = nullptr;  // It would compute the op as it was.
}

Operation Rewrite::new_operation(std::string type, ValueId x, std::function<Kernel(Call&)> factory) {
  static const OpDef blank{.parameters = {input("x")}, .nature = Nature::kExact};
  Operation op{.type = std::move(type),
               .opset = function_.opset,
               .arguments = {{"x", x}},
               .results = {function_.add_value({function_[x].name, function_[x].type})},
               .def = &blank,
               .index = function_.operation_count++};
  replace_factory(op, std::move(factory));
  return op;
}

std::shared_ptr<const Program> Rewrite::finish() && {
  for (Operation& op : operations()) {
    const auto found = fusables_.find(op.index);
    if (found == fusables_.end() || !found->second || found->second->fusion.is_empty()) continue;
    replace_factory(op, [fused = *found->second](Call& c) { return fused.make(c, fused.fusion); });
  }
  struct Owner {
    std::shared_ptr<const Program> original;  // It may own definitions too.
    std::deque<OpDef> definitions;
    Program program;
  };
  const auto owner = std::make_shared<Owner>(schedule_.program(), std::move(definitions_),
                                             Program{.default_function = function_.name});
  owner->program.functions.push_back(std::move(function_));
  return {owner, &owner->program};
}

}  // namespace milrun
