#include "golden/report/evidence_text.h"

#include <algorithm>

#include "golden/report/measures_text.h"
#include "golden/report/rules.h"

namespace milrun::golden {
namespace {

std::string describe_size(const SizePoint& point) {
  return str(megabytes(point.bytes), ", ", point.metric, " ", metric_value(point.value), ": ", point.name,
             point.is_chosen ? " (chosen)" : "");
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

// A sample that the screen passed has no figures.
std::string describe_noise(const Finding& summary) {
  const auto figure = [&](const char* fact) {
    return summary.has(fact) && summary.message.empty() ? summary.get<double>(fact) : 0;
  };
  if (figure("noise_ratio") == 0 && figure("smallest_fault") == 0) return {};
  return str(
      "at fp64 it is ", summary.has("is_upper_bound") && summary.get<bool>("is_upper_bound") ? "at most " : "",
      rounded(figure("noise_ratio")), " times the noise from the source, and may be ", policy::kNoiseLimit,
      figure("smallest_fault") > 0 ? str("; a fault of ", percent(figure("smallest_fault")), " would have shown") : "");
}

// Where there is ample room, the tightest op says it all.
std::vector<const OpReport*> tightest_of(const std::vector<OpReport>& ops) {
  std::vector<const OpReport*> tightest;
  for (const OpReport& op : ops) {
    if (op.headroom()) tightest.push_back(&op);
  }
  std::ranges::stable_sort(tightest, std::greater(), &OpReport::peak);
  while (tightest.size() > 1 && *tightest.back()->headroom() >= policy::kAmpleHeadroom) tightest.pop_back();
  return tightest;
}

std::string describe_headroom(const OpReport* op) {
  return str(rounded(*op->headroom()), "x to the fp16 limit at ", op->type, " '", op->name, "', which peaks at ",
             rounded(op->peak));
}

}  // namespace

std::string describe_least_headroom(const std::vector<OpReport>& ops) {
  const std::vector<const OpReport*> tightest = tightest_of(ops);
  return tightest.empty() ? "" : describe_headroom(tightest[0]);
}

void add_evidence(Lines& lines, const Report& report) {
  const Measures& measures = report.measures;
  if (report.diagnosis.mil_ops.size() > 1) lines.add("MIL ops", first_few(report.diagnosis.mil_ops, 10));
  if (report.diagnosis.fp32_fix) lines.add("at fp32", sentence(*report.diagnosis.fp32_fix));
  if (measures.data) lines.add("samples", describe_samples(measures));
  if (measures.data || report.kind == Kind::kCompression)
    lines.add_few("metrics", measures.metrics, 3, describe_metrics);
  lines.add_few("require", measures.requirements, 6, describe_outcome);
  std::vector<OutputReport> shown = report.outputs;
  std::erase_if(shown, [&](const OutputReport& output) { return output.ok && report.verdict != Verdict::kPass; });
  if (report.summary.rule != Rule::kRequirementMissed) lines.add_few("output", shown, 4, describe_output);
  lines.add("noise", describe_noise(report.summary));
  lines.add_few("sizes", report.sizes, 12, describe_size);
  lines.add_few("weights", report.diagnosis.costs, 5, describe_cost);
  if (report.source.empty()) lines.add_few("headroom", tightest_of(report.diagnosis.ops), 5, describe_headroom);
  if (report.constants && !report.constants->without_original.empty()) {
    lines.add("unknown",
              str(report.constants->without_original.size(), " of ", counted(report.constants->count, "constant"),
                  " found no original, so their rounding may hide a small fault"));
  }
  if (report.kernels) {
    lines.add("kernels", str(counted(report.kernels->compared, "op"), " compared with libtorch, ",
                             report.kernels->skipped, " skipped, ", report.kernels->differing, " differ"));
  }
}

}  // namespace milrun::golden
