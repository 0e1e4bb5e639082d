#include "golden/lint/edges.h"

#include <cmath>
#include <ranges>

#include "base/error.h"
#include "golden/lint/device_rules.h"
#include "golden/verdict/policy.h"
#include "runtime/ir/reads.h"
#include "runtime/ops/op_def.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

struct Range {
  double lowest = INFINITY;
  double highest = -INFINITY;
  double finite_peak = 0;
  bool is_whole = true;
  bool has_nan = false;

  explicit Range(const Tensor& tensor) {
    for (const double value : tensor.to_vector()) {
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
      finite_peak = std::max(finite_peak, std::isfinite(value) ? std::abs(value) : 0);
      is_whole = is_whole && value == std::trunc(value);
      has_nan |= std::isnan(value);
    }
  }
  Facts facts() const { return {{"lowest", lowest}, {"highest", highest}}; }
};

bool writes_state(const Operation& op) {
  bool writes = op.def->role == Role::kWriteState;
  for (const Block& block : op.blocks) writes |= std::ranges::any_of(block.operations, writes_state);
  return writes;
}

// Scores that each lie in 0..1 may be those of independent labels.
bool are_probabilities(const Range& scores) {
  return scores.lowest >= -policy::kProbabilitySlack && scores.highest <= 1 + policy::kProbabilitySlack;
}

std::optional<Finding> output_warning(const Feature& feature, const Datum& datum) {
  const auto about = [&](Rule rule, const Facts& facts = {}) {
    return Finding{rule, {{"output", feature.name}}}.with(facts);
  };
  if (const auto* scores = std::get_if<Dictionary>(&datum)) {
    const Range range(scores->values);
    return are_probabilities(range) ? std::nullopt
                                    : std::optional(about(Rule::kScoresAreNoProbabilities, range.facts()));
  }
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || tensor->dtype() == kString) return {};
  if (tensor->count() == 0) return about(Rule::kEmptyOutput);
  const Range range(*tensor);
  if (range.has_nan && range.lowest > range.highest) return about(Rule::kConstantOutput, {{"value", double{NAN}}});
  // Whole numbers are labels, which 8 bits keep.
  if (has_8_bit_pixels(feature) && !range.is_whole && std::max(range.highest, -range.lowest) <= policy::kDarkestPicture)
    return about(Rule::kDarkImage, range.facts());
  if (range.lowest == range.highest && !range.has_nan && tensor->count() > 1)
    return about(Rule::kConstantOutput, {{"value", range.lowest}});
  return {};
}

// The op that decides the range of a value: the last one that does more than cast or rearrange it.
const Operation* last_computing_op(const Producers& producers, ValueId id) {
  const Operation* op = producers[id];
  while (op != nullptr &&
         (op->def->nature == Nature::kView || op->def->role == Role::kCast || op->def->role == Role::kTranspose))
    op = producers[op->arguments[op->find_argument("x")].value];
  return op;
}

bool stays_dark(const Function& function, const Operation& op) {
  if (op.type != "clip")
    return op.type == "sigmoid" || op.type == "sigmoid_hard" || op.type == "tanh" || op.type == "softmax";
  const Tensor& highest = function[op.arguments[op.find_argument("beta")].value].constant;
  return highest.defined() && highest.count() == 1 && highest.at(0) <= policy::kDarkestPicture;
}

std::optional<Finding> foreseen_warning(const Function& function, const Producers& producers, size_t position) {
  const Feature& feature = function.interface.outputs[position];
  const ValueId id = function.body.outputs[position];
  const auto about = [&](Rule rule, const Operation* last) {
    return Finding{rule, {{"output", feature.name}, {"last_op", last != nullptr ? last->type : ""}}};
  };
  const Operation* last = last_computing_op(producers, id);
  const Type& type = function[id].type;
  if (type.is_tensor() && type.shape && std::ranges::count(*type.shape, 0) > 0) return about(Rule::kEmptyOutput, last);
  if (last == nullptr) return {};
  if (has_8_bit_pixels(feature) && stays_dark(function, *last)) return about(Rule::kDarkImage, last);
  const int scores = last->find_argument("probabilities");
  if (feature.kind != Feature::Kind::kDictionary || scores < 0) return {};
  last = last_computing_op(producers, last->arguments[scores].value);
  if (last != nullptr && last->def->multiply_adds) return about(Rule::kScoresAreNoProbabilities, last);
  return {};
}

// A warning is about its op or, if it has none, about its first fact.
bool is_among(const std::vector<Finding>& warnings, const Finding& wanted) {
  return std::ranges::any_of(warnings, [&](const Finding& other) {
    if (other.rule != wanted.rule || other.op != wanted.op || other.has("ignored") != wanted.has("ignored"))
      return false;
    // As text NaN equals itself, and adding 0 takes the sign from a zero.
    const auto value_of = [](const Finding& constant) { return str(constant.get<double>("value") + 0.0); };
    if (wanted.rule == Rule::kConstantOutput && value_of(other) != value_of(wanted)) return false;
    return !wanted.op.empty() || wanted.facts.empty() || other.facts[0] == wanted.facts[0];
  });
}

}  // namespace

Names unread_inputs(const Function& function) {
  std::vector<bool> is_read(function.values.size());
  for (const ValueId id : function.body.outputs) is_read[id] = true;
  for (const Operation& op : function.body.operations | std::views::reverse) {
    if (writes_state(op) || std::ranges::any_of(op.results, [&](ValueId id) { return is_read[id]; }))
      for_each_read(op, [&](ValueId id) { is_read[id] = true; });
  }
  Names unread;
  for (const ValueId id : function.body.inputs) {
    if (!is_read[id] && function[id].type.is_tensor()) unread.push_back(function[id].name);
  }
  return unread;
}

bool follows_from_sizes(const Function& function, ValueId id) {
  std::vector<bool> is_of_sizes(function.values.size());
  for (const Operation& op : function.body.operations) {
    bool are_all = op.def->nature != Nature::kRandom && op.def->nature != Nature::kControl;
    for_each_read(op, [&](ValueId read) { are_all &= is_of_sizes[read] || function[read].constant.defined(); });
    for (const ValueId result : op.results)
      is_of_sizes[result] = are_all || op.def->role == Role::kMeasure || op.type == "fill_like";
  }
  return is_of_sizes[id];
}

std::vector<Finding> edge_warnings(const Function& function) {
  std::vector<Finding> warnings;
  for (const std::string& name : unread_inputs(function)) warnings.push_back({Rule::kUnreadInput, {{"input", name}}});
  return warnings;
}

std::vector<Finding> model_findings(const Program& program, const Function& function) {
  std::vector<Finding> findings = device_findings(program);
  std::vector<Finding> stuck;
  const auto add_stuck = [&](const std::string& op, const std::string& why) {
    stuck.push_back(
        {Rule::kCannotRunAtShape, {{"message", str("at '", op, "', ", why)}, {"source_takes_it", false}}, op});
  };
  for (const Finding& found : findings) {
    const bool is_own = !found.has("function") || found.get<std::string>("function") == function.name;
    if (is_own && (found.rule == Rule::kDefaultCannotRun || found.rule == Rule::kListedShapeCannotRun))
      add_stuck(found.op, found.get<std::string>("what"));
  }
  const bool has_ranges =
      std::ranges::any_of(function.interface.inputs, [](const Feature& each) { return !each.size_ranges.empty(); });
  for (const auto& [sizes, end] : {std::pair(Outline::Sizes::kLowest, "lower"), {Outline::Sizes::kHighest, "upper"}}) {
    if (!has_ranges || !ends_fit_together(function)) break;
    if (const Outline outline(function, sizes); outline.stuck_at != nullptr)
      add_stuck(function.label(*outline.stuck_at), str("with the ranges at their ", end, " ends: ", outline.refusal));
  }
  std::erase_if(findings, std::not_fn(is_refused));
  add_warnings(findings, stuck);
  add_warnings(findings, edge_warnings(function));
  return findings;
}

std::vector<Finding> foreseen_output_warnings(const Function& function) {
  const Producers producers = producers_of(function);
  std::vector<Finding> warnings;
  for (size_t i = 0; i < function.interface.outputs.size(); ++i) {
    if (auto warning = foreseen_warning(function, producers, i)) warnings.push_back(*warning);
  }
  return warnings;
}

std::vector<Finding> input_warnings(const Function& function, const Features& inputs) {
  std::vector<Finding> warnings;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Feature& feature = function.interface.inputs[i];
    const bool is_rounded = inputs[i].tensor().dtype() != input_value(function, feature.name).type.dtype;
    if (!is_rounded && !has_8_bit_pixels(feature)) continue;
    const Range range(inputs[i].tensor());
    const bool overflows = is_rounded && std::isinf(round_to(range.finite_peak, kFp16));
    if (!overflows && !has_8_bit_pixels(feature)) continue;
    const bool is_normalized = !range.is_whole && range.highest <= 1;
    if (!overflows && range.lowest >= 0 && range.highest <= 255 && !is_normalized) continue;
    warnings.push_back(
        Finding{overflows ? Rule::kInputOverflows : Rule::kNoPixels, {{"input", feature.name}}}.with(range.facts()));
  }
  return warnings;
}

std::vector<Finding> output_warnings(const Function& function, const Features& outputs) {
  std::vector<Finding> warnings;
  for (size_t i = 0; i < function.interface.outputs.size(); ++i) {
    if (auto warning = output_warning(function.interface.outputs[i], outputs[i].datum)) warnings.push_back(*warning);
  }
  return warnings;
}

bool needs_every_sample(Rule rule) {
  return rule == Rule::kEmptyOutput || rule == Rule::kConstantOutput || rule == Rule::kDarkImage;
}

void merge_warnings(std::vector<Finding>& so_far, const std::vector<Finding>& further) {
  std::erase_if(
      so_far, [&](const Finding& warning) { return needs_every_sample(warning.rule) && !is_among(further, warning); });
  for (const Finding& warning : further) {
    if (!needs_every_sample(warning.rule)) add_warnings(so_far, {warning});
  }
}

void add_warnings(std::vector<Finding>& so_far, const std::vector<Finding>& further) {
  for (const Finding& warning : further) {
    if (warning.rule == Rule::kSumNearLimit) {
      const auto same = std::ranges::find(so_far, warning.rule, &Finding::rule);
      if (same != so_far.end() && same->get<double>("peak") < warning.get<double>("peak")) *same = warning;
      if (same != so_far.end()) continue;
    }
    if (!is_among(so_far, warning)) so_far.push_back(warning);
  }
}

}  // namespace milrun::golden
