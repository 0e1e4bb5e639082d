#include "golden/lint/placement.h"

#include <ranges>

#include "golden/coremltools_names.h"
#include "golden/lint/outline.h"

namespace milrun::golden {
namespace {

using ane::Eligibility;

OpPlacement place_op(const Function& function, const Operation& op, const Outline& outline,
                     const Producers& producers) {
  OpPlacement placed{function.label(op), op.type, module_of_op(function, op)};
  const std::vector<Shape> shapes = outline.result_shapes(op);
  if (!op.results.empty()) placed.result = function[op.results[0]].type;
  if (!shapes.empty()) placed.result.shape = shapes[0];
  const auto add_feeder = [&](ValueId id) {
    if (producers[id] != nullptr) placed.arguments.push_back(producers[id]->index);
  };
  std::ranges::for_each(op.arguments, add_feeder, &Argument::value);
  for (const Block& block : op.blocks) std::ranges::for_each(block.outputs, add_feeder);

  placed.eligibility = Eligibility::kUnknownShape;
  outline.ask(op, [&](const Call& c) { placed.eligibility = ane::eligibility_of(c, shapes, producers); });
  // The evidence is of fixed shapes, where such an argument is a constant.
  const auto is_computed_size = [&](const Argument& given) {
    return producers[given.value] != nullptr && outline.has_elements(given.value) &&
           function[given.value].type.dtype == kInt32;
  };
  if (placed.can_run() == true && std::ranges::any_of(op.arguments, is_computed_size))
    placed.eligibility = Eligibility::kComputedSize;

  if (op.def->multiply_adds) placed.multiply_adds.reset();
  if (op.def->multiply_adds && !shapes.empty())
    outline.ask(op, [&](const Call& c) { placed.multiply_adds = op.def->multiply_adds(c, shapes[0]); });
  return placed;
}

// A cast or a view is no reason to start the Neural Engine, and no data passes through an op that reads only a shape.
void mark_splits(const std::vector<const Operation*>& ops, std::vector<OpPlacement>& placed) {
  const auto works_there = [&](int i) {
    return placed[i].can_run() == true && ops[i]->def->role != Role::kCast && ops[i]->def->nature != Nature::kView;
  };
  const auto positions = std::views::iota(0, static_cast<int>(ops.size()));
  std::vector<bool> follows(ops.size());
  std::vector<bool> precedes(ops.size());
  for (const int i : positions) {
    const auto brings_data = [&](int feeder) { return follows[feeder] || works_there(feeder); };
    follows[i] = ops[i]->def->role != Role::kMeasure && std::ranges::any_of(placed[i].arguments, brings_data);
  }
  for (const int i : positions | std::views::reverse) {
    placed[i].splits = placed[i].can_run() == false && follows[i] && precedes[i];
    if (ops[i]->def->role == Role::kMeasure || !(precedes[i] || works_there(i))) continue;
    for (const int feeder : placed[i].arguments) precedes[feeder] = true;
  }
}

}  // namespace

std::vector<OpPlacement> place_ops(const Function& function) {
  const Outline outline(function);
  const Producers producers = producers_of(function);
  std::vector<const Operation*> ops;
  std::vector<OpPlacement> placed;
  for_each_operation(function.body, [&](const Operation& op) {
    ops.push_back(&op);
    placed.push_back(place_op(function, op, outline, producers));
  });
  mark_splits(ops, placed);
  return placed;
}

PlacementTally tally_placements(const std::vector<OpPlacement>& ops, std::optional<bool> can_run) {
  PlacementTally tally;
  double total = 0;
  for (const OpPlacement& op : ops) {
    total += op.multiply_adds.value_or(0);
    if (op.can_run() != can_run || op.eligibility == Eligibility::kWeight) continue;
    ++tally.ops;
    tally.multiply_adds += op.multiply_adds.value_or(0);
  }
  if (total > 0) tally.share = tally.multiply_adds / total;
  return tally;
}

}  // namespace milrun::golden
