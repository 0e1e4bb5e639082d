#include "runtime/passes/rewrite.h"

#include <ranges>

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

// Flexible shapes may broadcast although they are declared alike.
bool fused_operands_fit(const Call& c, const Shape& result) {
  for (int i = 0, count = c.count(Fusion::kOperands); i < count; ++i) {
    if (!c.type(Fusion::kOperands, i).has_static_shape() && c.shape(Fusion::kOperands, i) != result) return false;
  }
  return true;
}

Tensor example_of(const Type& type) {
  constexpr int64_t kExampleSize = 64;
  Shape shape = *type.shape;
  std::ranges::replace(shape, kUnknownSize, kExampleSize);
  return Tensor::outline(type.dtype, shape);
}

}  // namespace

Rewrite::Rewrite(const Schedule& schedule, std::vector<bool> watched)
    : schedule_(schedule), function_(schedule.function()), watched_(std::move(watched)) {
  for (ValueId id = 0; id < std::ssize(function_.values); ++id) {
    if (const Datum* constant = schedule.constant(id)) function_.values[id].constant = std::get<Tensor>(*constant);
  }
  drop_folded(function_.body, schedule);
}

bool Rewrite::has_known_ranks(const Operation& op) const {
  const auto has_rank = [&](ValueId id) { return function_[id].type.is_tensor() && function_[id].type.shape; };
  return std::ranges::all_of(op.arguments, has_rank, &Argument::value) && std::ranges::all_of(op.results, has_rank);
}

std::vector<int> Rewrite::count_uses() const {
  std::vector<int> uses(function_.values.size());
  for (const Operation& op : function_.body.operations) for_each_read(op, [&](ValueId id) { ++uses[id]; });
  for (const ValueId id : function_.body.outputs) ++uses[id];
  return uses;
}

void Rewrite::drop_unread(const std::function<bool(const Operation&)>& may_go) {
  std::vector<int> uses = count_uses();
  for (Operation& op : operations() | std::views::reverse) {
    if (is_watched(op) || !may_go(op) || std::ranges::any_of(op.results, [&](ValueId id) { return uses[id] > 0; }))
      continue;
    for_each_read(op, [&](ValueId id) { --uses[id]; });
    op = {};
  }
  std::erase_if(operations(), [](const Operation& op) { return op.def == nullptr; });
}

bool Rewrite::holds(const Operation& op, const std::function<bool(const Call&)>& ask) const try {
  std::vector<Datum> known;
  known.reserve(op.arguments.size());
  std::vector<Call::Operand> operands;
  for (const Argument& argument : op.arguments) {
    const auto& [name, type, constant] = function_[argument.value];
    if (constant.defined()) {
      operands.push_back({&known.emplace_back(constant), true});
    } else {
      operands.push_back({type.is_tensor() && type.shape ? &known.emplace_back(example_of(type)) : nullptr});
    }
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
  if (is_new && declared != nullptr && !is_watched(op) && has_known_ranks(op)) {
    const auto is_covered = [&](const Call& c) {
      return function_[op.results[0]].type.admits(op.def->shapes(c)[0]) && declared->covers(c);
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
  own.shapes = [rule = std::move(own.shapes)](const Call& c) {
    if (!has_declared_shapes(c)) throw DeclaredShapeRefuted{};
    std::vector<Shape> shapes = rule(c);
    const auto admits = [&](ValueId id, const Shape& shape) { return c.function()[id].type.admits(shape); };
    if (!std::ranges::equal(c.op().results, shapes, admits) || !fused_operands_fit(c, shapes[0]))
      throw DeclaredShapeRefuted{};
    return shapes;
  };
  own.tuned = [factory = std::move(factory)](Call& c) {
    Kernel kernel = factory(c);
    if (!kernel) throw DeclaredShapeRefuted{};
    return kernel;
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
    replace_factory(op, *found->second);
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
