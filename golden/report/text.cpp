// The verdict's text: can I ship this, what is wrong and where, and what do I change?
#include <algorithm>

#include "golden/report/advice.h"
#include "golden/report/case_result.h"
#include "golden/report/evidence_text.h"
#include "golden/report/measures_text.h"

namespace milrun::golden {
namespace {

using enum Lines::Need;

constexpr size_t kMostLinesOfPass = 5;
constexpr size_t kMostLinesOfFailure = 15;

size_t most_lines(const Report& report, Detail detail) {
  if (detail == Detail::kVerbose) return SIZE_MAX;
  return report.verdict == Verdict::kPass ? kMostLinesOfPass : kMostLinesOfFailure;
}

std::string verbose_name() {
  if (caller().front_end == FrontEnd::kCpp) return "the JSON";
  return caller().front_end == FrontEnd::kPython ? "report.to_text(verbose=True)" : "--verbose";
}

std::string megabytes_chosen(const Report& report) {
  const auto chosen = std::ranges::find(report.sizes, true, &SizePoint::is_chosen);
  return chosen == report.sizes.end() ? "" : str(" (", megabytes(chosen->bytes), ")");
}

Lines begin_lines(const Report& report, Detail detail) {
  constexpr size_t kShortestName = 30;
  const std::string start = verdict_words(report);
  const std::string rest = str(megabytes_chosen(report), ": ", verdict_saying(report).what);
  const size_t taken = std::min(start.size() + 1 + rest.size(), Lines::kWidth - kShortestName);
  const std::string name = shortened_path(report.model, Lines::kWidth - taken);
  return Lines(str(start, name.empty() ? "" : " ", name, rest), most_lines(report, detail) * 2 / 3);
}

std::string describe_warning(const Finding& warning) {
  return str(name_of(warning.rule), ": ", sentence_with_op(warning));
}

// The first in full, and the others by name.
std::string describe_warnings(const std::vector<Finding>& warnings) {
  if (warnings.size() <= 1) return warnings.empty() ? "" : describe_warning(warnings[0]);
  Names rules;
  for (const Finding& warning : warnings) {
    if (std::ranges::count(rules, name_of(warning.rule)) == 0) rules.emplace_back(name_of(warning.rule));
  }
  return str(join(rules), " (", warnings.size(), " in all). The first: ", sentence_with_op(warnings[0]));
}

std::string describe_source_op(const Diagnosis& diagnosis) {
  std::string in_module = diagnosis.module.empty() ? "" : str("module ", diagnosis.module);
  if (!diagnosis.source_op) return in_module;
  const SourceOp& op = *diagnosis.source_op;
  return str(op.name, in_module.empty() ? "" : " in ", in_module,
             op.file.empty() ? "" : ", " + file_and_line(op.file, op.line),
             op.file.starts_with("code/") ? " in the .pt file" : "");
}

std::string describe_culprit(const Diagnosis& diagnosis) {
  return diagnosis.culprit.empty() ? "" : str(diagnosis.culprit_type, " '", diagnosis.culprit, "'");
}

void add_fixes(Lines& lines, const Report& report, Lines::Need need) {
  std::string_view label = "fix";
  for (const Saying& each : fixes_for(report)) {
    lines.add(std::exchange(label, ""), each.fix + (each.code.empty() ? "" : ":"), need);
    lines.add_code("", each.code, Lines::Language::kPython, "(" + verbose_name() + " has the code)", need);
  }
}

// Only the first two can be needed.
void add_reasons(Lines& lines, std::string_view label, const Report& report, Lines::Need need) {
  const Names reasons = reasons_for(report);
  for (size_t i = 0; i < reasons.size(); ++i) lines.add(i == 0 ? label : "", reasons[i], i < 2 ? need : kIfRoom);
}

void add_repairs(Lines& lines, const Report& report, std::string_view label, Lines::Need need) {
  if (report.repairs) lines.add(label, join(*report.repairs, " "), need);
}

void add_pass(Lines& lines, const Report& report, Detail detail) {
  if (detail == Detail::kBrief) lines.add("warning", describe_warnings(report.warnings));
  lines.add("untried", join(not_covered(report), "; "));
  if (report.device) lines.add("needs", describe_device(*report.device));
  add_repairs(lines, report, "repaired", kNeeded);
  add_reasons(lines, "note", report, has_hint(report, Rule::kEstimated) ? kNeeded : kIfRoom);
  lines.add("effect", describe_effect(report.measures), kIfRoom);
  if (detail == Detail::kVerbose) add_fixes(lines, report, kIfRoom);
}

void add_failure(Lines& lines, const Report& report, Detail detail) {
  const Rule rule = report.summary.rule;
  lines.add("where", describe_source_op(report.diagnosis));
  lines.add("culprit", describe_culprit(report.diagnosis));
  lines.add("example", describe_example(report));
  lines.add("effect", describe_effect(report.measures));
  add_reasons(lines, "why", report, kNeeded);
  lines.add("costs", describe_costliest(report.diagnosis.costs), kIfRoom);
  add_repairs(lines, report, "tried", kIfRoom);
  add_fixes(lines, report, kNeeded);

  // Mere warnings mostly follow from the failure, and would lead away from it.
  std::vector<Finding> broken = report.warnings;
  std::erase_if(broken, [rule](const Finding& each) {
    if (rule == Rule::kCannotRunAtShape && each.rule == Rule::kRefused) return true;
    return gravity_of(each) == 0 && each.rule != Rule::kPreprocessingDiffers && each.rule != Rule::kInputsNotSaved &&
           each.rule != Rule::kDiagnosisCutShort;
  });
  if (detail == Detail::kBrief) lines.add("also", describe_warnings(broken));
  const Rule named = rule_at_fault(report);
  const bool is_of_own_sample = rule == Rule::kCannotRunAtShape && report.is_of_one_sample && !report.are_inputs_drawn;
  if ((is_acceptable(rule) || named != rule) && !report.criteria.ignores(named) && !is_of_own_sample)
    lines.add("accept",
              str(report.kind == Kind::kRefused ? "if your devices do load it" : "if you can live with it", ", give '",
                  name_of(named), "' to ", option_name("ignore")),
              kIfRoom);
  // The user has just typed any other.
  if (report.are_inputs_drawn || detail == Detail::kVerbose)
    lines.add_code("rerun", report.rerun, Lines::Language::kShell, "(" + verbose_name() + " has the command)");
  const int64_t unshown = std::ssize(report.warnings) - std::ssize(broken) - (named != rule ? 1 : 0);
  lines.add("more", str("milrun explain ", name_of(report.diagnosis.mistake ? report.diagnosis.mistake->rule : named),
                        detail == Detail::kVerbose
                            ? ""
                            : str("; ", verbose_name(), unshown > 0 ? " shows " + counted(unshown, "warning") : "")));
}

std::string tally(std::span<const CaseResult> results, std::string_view label,
                  std::optional<bool> CaseResult::* right) {
  const auto labelled = std::ranges::count_if(results, [&](const CaseResult& r) { return (r.*right).has_value(); });
  const auto found = std::ranges::count(results, std::optional(true), right);
  return labelled == 0 ? "" : str(label, " right in ", found, " of ", labelled, " cases that label one\n");
}

}  // namespace

std::string verdict_words(const Report& report) {
  constexpr std::string_view kWords[] = {"PASS", "FAIL", "ERROR"};
  return str(kWords[static_cast<int>(report.verdict)],
             report.kind == Kind::kNone ? "" : str(" (", name_of(report.kind), ")"));
}

std::string summary_text(const Report& report) {
  const std::string effect = describe_effect(report.measures);
  return verdict_saying(report).whole() + (effect.empty() ? "" : ". In effect, " + effect);
}

Names warning_lines(const Report& report) {
  Names lines;
  for (const Finding& warning : report.warnings) lines.push_back("warning " + describe_warning(warning));
  return lines;
}

std::string headline_text(const Report& report, Detail detail) { return begin_lines(report, detail).headline(); }

std::string body_text(const Report& report, Detail detail) {
  Lines lines = begin_lines(report, detail);
  (report.verdict == Verdict::kPass ? add_pass : add_failure)(lines, report, detail);
  if (detail == Detail::kVerbose) {
    lines.add_few("warning", report.warnings, 12, describe_warning);
    add_evidence(lines, report);
  } else if (report.source.empty() && report.verdict == Verdict::kPass) {
    lines.add("headroom", describe_least_headroom(report.diagnosis.ops), kIfRoom);
  }
  return lines.body(most_lines(report, detail));
}

std::string to_text(const Suite& suite) {
  const std::vector<CaseResult>& results = suite.cases;
  const auto passed = std::ranges::count_if(results, &CaseResult::passed);
  return str(tally(results, "culprit", &CaseResult::culprit_right), tally(results, "module", &CaseResult::module_right),
             passed, " passed, ", std::ssize(results) - passed, " failed\n");
}

}  // namespace milrun::golden
