#include "golden/lint/device_rules.h"
#include "golden/report/check_report.h"
#include "golden/report/lines.h"
#include "golden/report/rules.h"

namespace milrun::golden {
namespace {

// Ops that have one cause in common.
struct CauseGroup {
  ane::Eligibility cause;
  std::vector<const OpPlacement*> ops;
  double multiply_adds = 0;
};

// The costliest first, and then the largest.
std::vector<CauseGroup> group_by_cause(const ModelCheck& check, bool (*is_wanted)(const OpPlacement&)) {
  std::vector<CauseGroup> groups;
  for (const OpPlacement& op : check.ops) {
    if (!is_wanted(op) || op.eligibility == ane::Eligibility::kWeight) continue;
    auto group = std::ranges::find(groups, op.eligibility, &CauseGroup::cause);
    if (group == groups.end()) group = groups.insert(group, {op.eligibility});
    group->ops.push_back(&op);
    group->multiply_adds += op.multiply_adds.value_or(0);
  }
  std::ranges::stable_sort(groups, std::greater(),
                           [](const CauseGroup& group) { return std::pair(group.multiply_adds, group.ops.size()); });
  return groups;
}

std::string describe_group(const CauseGroup& group) {
  Names ops;
  Names types;
  for (const OpPlacement* op : group.ops) {
    ops.push_back(str(op->type, " '", op->name, "'", op->module.empty() ? "" : " in module ", op->module));
    if (std::ranges::count(types, op->type) == 0) types.push_back(op->type);
  }
  const std::string which =
      ops.size() <= 2 ? join(ops, " and ") : str(ops.size(), " ops (", first_few(types, 4), "), from ", ops[0], " on");
  return str(which, ": ", reason_for(group.cause));
}

std::string describe_finding(const Finding& finding) {
  const DeviceRule* rule = device_rule(finding.rule);
  return str(sentence_with_op(finding), " [", name_of(finding.rule),
             rule != nullptr ? str(", evidence ", static_cast<char>(rule->grade)) : "", "]");
}

std::string systems_text(const OldestSystems& needs) {
  const auto& [version, ios, macos] = needs;
  return ios.empty() ? str("a system that reads specification version ", version, ", which is newer than milrun knows")
                     : str("iOS ", ios, " or macOS ", macos);
}

}  // namespace

std::string summary_text(const ModelCheck& check) {
  const int64_t refusals = check.refusals();
  const int64_t warnings = std::ssize(check.findings) - refusals;
  return str(refusals > 0 ? str("Core ML refuses it, for ", counted(refusals, "reason"))
                          : "no known rule keeps Core ML from loading it",
             warnings > 0 ? str("; ", counted(warnings, "warning")) : "");
}

std::string needs_text(const ModelCheck& check) {
  return systems_text(check.needs) + (check.needs.ios.empty() ? "" : ", at least");
}

DeviceNeeds device_needs(const Program& program, const Function& function) {
  const std::vector<OpPlacement> ops = place_ops(function);
  const OldestSystems needs = oldest_systems(program);
  DeviceNeeds device{.systems = systems_text(needs),
                     .specification_version = needs.specification_version,
                     .engine_share = tally_placements(ops, true).share,
                     .is_partly_unknown = tally_placements(ops, std::nullopt).share > 0};
  std::map<std::string, int64_t> by_type;
  for (const OpPlacement& op : ops) {
    if (!op.splits) continue;
    ++device.splits;
    if (by_type[op.type]++ == 0) device.splitting_types.push_back(op.type);
  }
  std::ranges::stable_sort(device.splitting_types, std::greater(),
                           [&](const std::string& type) { return by_type[type]; });
  return device;
}

std::string engine_text(const ModelCheck& check) {
  const PlacementTally can = tally_placements(check.ops, true);
  const PlacementTally cannot = tally_placements(check.ops, false);
  const PlacementTally unknown = tally_placements(check.ops, std::nullopt);
  std::string text =
      str(can.ops, " of ", counted(can.ops + cannot.ops + unknown.ops, "op"), " can run on the Neural Engine");
  if (can.share) text += str(", with ", share_words(*can.share), " of the multiply-adds");
  if (unknown.share > 0) text += str("; for ", share_words(*unknown.share), " it is unknown");
  const auto uncounted = std::ranges::count_if(check.ops, [](const OpPlacement& op) { return !op.multiply_adds; });
  if (uncounted > 0) text += str(". That leaves out ", counted(uncounted, "product"), " of unknown size");
  return text + (check.has_flexible_shapes ? ". This is for the default shapes" : "");
}

std::string to_text(const ModelCheck& check) {
  Lines lines(str(check.refusals() > 0 ? "REFUSED" : "OK", check.model.empty() ? "" : " ", check.model, ": ",
                  summary_text(check)));
  const auto first_warning = check.findings.begin() + check.refusals();
  lines.add_few("refused", std::vector(check.findings.begin(), first_warning), 8, describe_finding);
  lines.add_few("warning", std::vector(first_warning, check.findings.end()), 6, describe_finding);
  lines.add("needs", needs_text(check));
  lines.add("engine", engine_text(check));
  const auto add_groups = [&](std::string_view label, bool (*is_wanted)(const OpPlacement&)) {
    lines.add_few(label, group_by_cause(check, is_wanted), 4, describe_group);
  };
  add_groups("splits", [](const OpPlacement& op) { return op.splits; });
  add_groups("cannot", [](const OpPlacement& op) { return op.can_run() == false && !op.splits; });
  add_groups("unknown", [](const OpPlacement& op) { return !op.can_run().has_value(); });
  return lines.text();
}

}  // namespace milrun::golden
