#include <algorithm>

#include "golden/report/case_result.h"
#include "golden/report/lines.h"
#include "golden/report/measures_text.h"
#include "golden/report/report.h"
#include "golden/report/rules.h"
#include "golden/report/wording.h"

namespace milrun::golden {
namespace {

std::string headline(const Report& report) {
  return str(verdict_words(report), report.model.empty() ? "" : " ", report.model, ": ", summary_text(report));
}

bool is_ignorable(const Report& report) {
  return is_acceptable(report.summary.rule) && !report.criteria.ignores(report.summary.rule) &&
         (report.summary.rule != Rule::kCannotRunAtShape || !report.is_of_one_sample || report.are_inputs_drawn);
}

std::string describe_size(const SizePoint& point) {
  return str(rounded(static_cast<double>(point.bytes) / 1e6), " MB, ", point.metric, " ", metric_value(point.value),
             ": ", point.name, point.is_chosen ? " (chosen)" : "");
}

void add_measures(Lines& lines, const Report& report) {
  const Measures& measures = report.measures;
  if (measures.data) lines.add("samples", describe_samples(measures));
  if (measures.data || report.kind == Kind::kCompression)
    lines.add_few("metrics", measures.metrics, 3, describe_metrics);
  lines.add_few("require", measures.requirements, 6, describe_outcome);
}

std::string describe_source_op(const Report& report) {
  std::string in_module = report.diagnosis.module.empty() ? "" : str("module ", report.diagnosis.module);
  if (!report.diagnosis.source_op) return in_module;
  const SourceOp& op = *report.diagnosis.source_op;
  return str(op.name, in_module.empty() ? "" : " in ", in_module,
             op.file.empty() ? "" : str(", ", op.file, ":", op.line),
             op.file.starts_with("code/") ? " in the archive" : "");
}

std::string describe_output(const OutputReport& output) {
  const std::string name =
      str("'", output.name, "'", output.step > 0 ? str(" at step ", output.step) : "", " ", output.shape);
  if (!same_shape(output.shape, output.expected_shape)) return str(name, ", expected ", output.expected_shape);
  if (output.compared == 0) return str(name, ": no element compared");
  if (output.histogram.empty()) return str(name, output.ok ? ": equal" : ": differs");
  if (output.ties > 0)
    return str(name, ": ", output.ties, " of ", output.compared, " elements differ through near ties");
  const std::string errors =
      str("largest error ", rounded(output.max_abs_error),
          output.error > 0 && std::isfinite(output.error) ? str(", ", percent(output.error), " of the scale") : "");
  if (output.ok) return str(name, ": ", errors);
  return str(name, ": ", output.differing, " of ", output.compared, " elements differ; ", errors, "\nworst at ",
             output.worst_index, ": got ", precise(output.worst_value), ", expected ", precise(output.worst_expected));
}

void add_outputs(Lines& lines, const Report& report) {
  std::vector<const OutputReport*> shown;
  for (const OutputReport& output : report.outputs) {
    if (!output.ok || report.verdict == Verdict::kPass) shown.push_back(&output);
  }
  lines.add_few("output", shown, 4, [](const OutputReport* output) { return describe_output(*output); });
}

void add_headroom(Lines& lines, const Report& report) {
  std::vector<const OpReport*> tightest;
  for (const OpReport& op : report.diagnosis.ops) {
    if (op.headroom()) tightest.push_back(&op);
  }
  std::ranges::stable_sort(tightest, std::greater(), &OpReport::peak);
  // Where there is ample room, the tightest op says it all.
  while (tightest.size() > 1 && *tightest.back()->headroom() >= policy::kAmpleHeadroom) tightest.pop_back();
  lines.add_few("headroom", tightest, 5, [](const OpReport* op) {
    return str(rounded(*op->headroom()), "x to the fp16 limit at ", op->type, " '", op->name, "', which peaks at ",
               rounded(op->peak));
  });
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
  const std::optional<DataSummary>& data = report.measures.data;
  if (!data || report.measures.samples == 0) return sentence(report.summary);
  const bool names_sample =
      report.is_of_one_sample && (report.measures.samples > 1 || report.verdict != Verdict::kPass);
  return str(lead_words(report.measures), names_sample ? str(". On '", data->decisive, "': ") : "; ",
             sentence(report.summary));
}

Names warning_lines(const Report& report) {
  Names lines;
  for (const Finding& warning : report.warnings)
    lines.push_back(str("warning ", name_of(warning.rule), ": ", sentence_with_op(warning)));
  return lines;
}

std::string headline_text(const Report& report) { return Lines(headline(report)).text(); }

std::string to_text(const Report& report) {
  Lines lines(headline(report));
  if (report.diagnosis.mistake) lines.add("cause", sentence(*report.diagnosis.mistake));
  if (!report.diagnosis.culprit.empty())
    lines.add("culprit", str(report.diagnosis.culprit_type, " '", report.diagnosis.culprit, "'"));
  lines.add("source", describe_source_op(report));
  if (report.diagnosis.mil_ops.size() > 1) lines.add("MIL ops", first_few(report.diagnosis.mil_ops, 10));
  add_measures(lines, report);
  if (report.summary.rule != Rule::kRequirementMissed) add_outputs(lines, report);
  lines.add_few("sizes", report.sizes, 12, describe_size);
  lines.add_few("costs", report.diagnosis.costs, 5, describe_cost);
  for (const Finding& hint : report.diagnosis.hints)
    lines.add(report.verdict == Verdict::kPass ? "note" : "hint", sentence(hint));
  if (const std::optional<Finding>& cure = report.diagnosis.cure) {
    lines.add("cure", sentence(*cure));
    lines.add("", op_selector(*cure));
  }
  if (report.source.empty()) add_headroom(lines, report);
  if (report.constants && !report.constants->without_original.empty()) {
    lines.add("unknown",
              str(report.constants->without_original.size(), " of ", counted(report.constants->count, "constant"),
                  " found no original, so their rounding may hide a small fault"));
  }
  if (report.kernels) {
    lines.add("kernels", str(counted(report.kernels->compared, "op"), " compared with libtorch, ",
                             report.kernels->skipped, " skipped, ", report.kernels->differing, " differ"));
  }
  lines.add_few("warning", report.warnings, 4, sentence_with_op);
  if (is_ignorable(report))
    lines.add("accept", str("if you know of this and can live with it, name the rule '", name_of(report.summary.rule),
                            "' in ", option_name("ignore")));
  lines.add("rerun", report.rerun);
  return lines.text();
}

std::string to_text(const Suite& suite) {
  const std::vector<CaseResult>& results = suite.cases;
  const auto passed = std::ranges::count_if(results, &CaseResult::passed);
  return str(tally(results, "culprit", &CaseResult::culprit_right), tally(results, "module", &CaseResult::module_right),
             passed, " passed, ", std::ssize(results) - passed, " failed\n");
}

}  // namespace milrun::golden
