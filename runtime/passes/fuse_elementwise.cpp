#include <unordered_map>
#include <utility>

#include "runtime/ops/tuned/elementwise.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

// Appends `op`, which reads the result of `producer` as operand `position` of its formula, to that kernel's stages.
bool absorb(Rewrite& rewrite, Operation& producer, const Operation& op, const Formula& formula, size_t position) {
  const Function& function = rewrite.function();
  const Type& type = function[op.results[0]].type;
  Fusable* fusable = rewrite.fusable(producer);
  if (fusable == nullptr || function[producer.results[0]].type != type) return false;

  tuned::Stage stage{formula.kernel, formula.coefficients};
  if (formula.operands.size() == 2) {
    const ValueId other = op.arguments[op.find_argument(formula.operands[1 - position])].value;
    stage.operand = static_cast<int>(std::ranges::count(producer.arguments, Fusion::kOperands, &Argument::name));
    stage.operand_repeats = rewrite.shape(other).is_static() && rewrite.shape(other).count() == 1;
    stage.operand_is_first = position == 1;
    const bool is_reordered_later =
        fusable->takes == Fusable::Layouts::kEach && fusable->fusion.layouts.y != tuned::Layout::kChannelsLast;
    const bool lies_alike = rewrite.shape(other) == *type.shape && !is_reordered_later;
    if (stage.operand == tuned::Epilogue::kMostOperands || !(stage.operand_repeats || lies_alike)) return false;
    producer.arguments.push_back({std::string(Fusion::kOperands), other});
  }
  fusable->fusion.stages.push_back(stage);
  if (op.def->nature != Nature::kExact && rewrite.schedule().rounding_dtype(type.dtype) == kFp16) {
    fusable->fusion.stages.push_back(rounding_stage(rewrite.schedule().working_dtype(type.dtype)));
  }
  producer.results = op.results;
  return true;
}

// Nothing unless the op is a function of one or two floats that gives a float.
std::optional<Formula> stage_formula(Rewrite& rewrite, const Operation& op) {
  std::optional<Formula> formula;
  const auto is_stage = [&](const Call& c) {
    formula = formula_of(c, rewrite.schedule().working_dtype(kFp32));
    return formula && formula->operands.size() <= 2 && is_float(c.result_dtype());
  };
  return rewrite.fusable(op) != nullptr && rewrite.holds(op, is_stage) ? formula : std::nullopt;
}

}  // namespace

void fuse_elementwise_into_producer(Rewrite& rewrite) {
  const std::vector<int> uses = rewrite.count_uses();
  std::vector<Operation>& operations = rewrite.operations();
  std::unordered_map<ValueId, Operation*> producers;  // Of the values that are read only once.
  for (Operation& op : operations) {
    const std::optional<Formula> formula = stage_formula(rewrite, op);
    for (size_t position = 0; formula && position < formula->operands.size(); ++position) {
      const auto found = producers.find(op.arguments[op.find_argument(formula->operands[position])].value);
      if (found == producers.end() || !absorb(rewrite, *found->second, op, *formula, position)) continue;
      // The producer takes the later place, where the other operand is sure to be ready.
      op = std::exchange(*found->second, {});
      break;
    }
    if (op.results.size() == 1 && uses[op.results[0]] == 1) producers[op.results[0]] = &op;
  }
  std::erase_if(operations, [](const Operation& op) { return op.def == nullptr; });
}

}  // namespace milrun
