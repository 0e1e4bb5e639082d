#include "golden/fixes/op_patterns.h"

#include <map>
#include <set>

#include "golden/coremltools_names.h"

namespace milrun::golden {
namespace {

bool works_at_fp16(const Function& function, const Operation& op) {
  const auto is_fp16 = [&](ValueId id) { return function[id].type.dtype == kFp16 && function[id].type.is_tensor(); };
  const bool is_state = op.def->role == Role::kReadState || op.def->role == Role::kWriteState;
  return (std::ranges::any_of(op.results, is_fp16) || std::ranges::any_of(op.arguments, is_fp16, &Argument::value)) &&
         !is_state && !is_inserted_cast(function, op) && op.def->nature != Nature::kWeight;
}

// The types of the ops that read each op's first result, past the casts that the selector does not see yet.
std::vector<std::set<std::string>> reader_types(const Experiment& experiment) {
  const Function& function = experiment.function();
  std::vector<std::set<std::string>> types(function.operation_count);
  for_each_operation(function.body, [&](const Operation& op) {
    if (is_inserted_cast(function, op) || is_rewritten_after_selector(op)) return;
    for (const Argument& argument : op.arguments) {
      ValueId id = argument.value;
      while (experiment.producer(id) != nullptr && is_inserted_cast(function, *experiment.producer(id)))
        id = experiment.producer(id)->arguments[experiment.producer(id)->find_argument("x")].value;
      const Operation* producer = experiment.producer(id);
      if (producer != nullptr && producer->results[0] == id) types[producer->index].insert(op.type);
    }
  });
  return types;
}

}  // namespace

std::vector<OpPattern> fp16_patterns(const Experiment& experiment) {
  const std::vector<std::set<std::string>> readers = reader_types(experiment);
  std::vector<OpPattern> patterns;
  std::map<std::pair<std::string, std::string>, size_t> positions;
  for_each_operation(experiment.function().body, [&](const Operation& op) {
    if (!works_at_fp16(experiment.function(), op)) return;
    if (op.def->multiply_adds || readers[op.index].empty()) return patterns.push_back({op.type, "", {&op}});
    for (const std::string& reader : readers[op.index]) {
      const auto [found, is_new] = positions.try_emplace({op.type, reader}, patterns.size());
      if (is_new) patterns.push_back({op.type, reader});
      patterns[found->second].ops.push_back(&op);
    }
  });
  return patterns;
}

Facts pattern_facts(const Function& function, const std::vector<OpPattern>& all, const std::vector<bool>& chosen) {
  OpSet kept(function.operation_count);
  for (size_t p = 0; p < all.size(); ++p) {
    for (const Operation* op : all[p].ops) kept[op->index] = kept[op->index] || chosen[p];
  }
  std::set<std::string> partly_kept;
  for (const OpPattern& pattern : all) {
    if (std::ranges::any_of(pattern.ops, [&](const Operation* op) { return !kept[op->index]; }))
      partly_kept.insert(pattern.type);
  }
  Names types;
  Names pairs;
  std::vector<const Operation*> named;
  for (size_t p = 0; p < all.size(); ++p) {
    if (!chosen[p]) continue;
    if (!partly_kept.contains(all[p].type)) {
      if (std::ranges::count(types, all[p].type) == 0) types.push_back(all[p].type);
    } else if (all[p].reader.empty()) {
      named.push_back(all[p].ops[0]);
    } else {
      pairs.push_back(all[p].type + " " + all[p].reader);
    }
  }
  Facts facts = selector_facts(function, named);
  facts.insert(facts.end(), {{"selector_types", types}, {"selector_pairs", pairs}});
  return facts;
}

}  // namespace milrun::golden
