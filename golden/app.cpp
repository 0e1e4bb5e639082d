#include "golden/app.h"

namespace milrun::golden {
namespace {

SampleResult result_of(const AppItem& item) {
  SampleResult result{item.name, Provenance::kData, Depth::kFull, item.findings};
  if (std::ranges::none_of(item.findings, gravity_of)) result.margin = Finding{Rule::kSameResult};
  result.compared = item.compared;
  result.error = item.error;
  OutputMetrics measured{.name = "result", .peak = 1};
  for (const auto& [metric, value] : item.metrics)
    add_to_sample(measured, metric, {metric == "psnr" ? std::pow(10, -value / 10) : value, 1});
  if (!item.metrics.empty()) result.metrics = {measured};
  return result;
}

}  // namespace

Report judge_app(std::span<const AppItem> items, const std::vector<std::pair<std::string, Report>>& models,
                 const Criteria& criteria) {
  std::vector<SampleResult> results;
  for (const AppItem& item : items) {
    results.push_back(result_of(item));
    if (!item.findings.empty() && item.findings[0].rule == Rule::kDataEndedEarly)
      results.back().provenance = Provenance::kModel;
  }
  for (const auto& [name, own] : models) {
    SampleResult& result = results.emplace_back(SampleResult{.findings = own.warnings});
    if (gravity_of(own.summary) > 0) result.findings.push_back(own.summary);
    for (Finding& finding : result.findings) finding.facts.insert(finding.facts.begin(), {"part", name});
  }
  Report report{decide(results, criteria)};
  report.criteria = criteria;
  // The model that asks the most of a device stands for all.
  const auto demand = [](const DeviceNeeds& each) { return std::pair(each.specification_version, each.splits); };
  for (const auto& [name, own] : models) {
    if (own.device && (!report.device || demand(*own.device) > demand(*report.device))) report.device = own.device;
    if (!report.summary.has("part") || report.summary.get<std::string>("part") != name) continue;
    report.diagnosis = own.diagnosis;
    report.outputs = own.outputs;
    report.inputs = own.inputs;
  }
  return report;
}

}  // namespace milrun::golden
