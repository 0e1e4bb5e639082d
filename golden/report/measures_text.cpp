#include "golden/report/measures_text.h"

#include "golden/report/wording.h"

namespace milrun::golden {
namespace {

using Rows = OutputMetrics::Rows;

bool has_rows(std::string_view metric) { return metric == "psnr" || metric == "cosine" || metric == "kl"; }

std::string value_words(const OutputMetrics& output, std::string_view metric) {
  return metric_value(output.estimate(*output.find(metric)).value);
}

std::string output_effect(const OutputMetrics& output) {
  const Series* top1 = output.find("top1");
  Tally same;
  for (const Tally& tally : top1->by_sample) same.add(tally);
  const int64_t rows = std::llround(same.weight);
  const int64_t changed = rows - std::llround(same.sum);
  if (output.rows == Rows::kLabels)
    return str(changed, " of ", counted(rows, "label"), changed == 1 ? " changes" : " change");
  const std::string perplexity = output.find("perplexity") == nullptr
                                     ? ""
                                     : str("the perplexity is ", value_words(output, "perplexity"),
                                           " against the source's ", value_words(output, "source_perplexity"), ", ");
  return str(perplexity, "the KL divergence is ", value_words(output, "kl"), " and ", changed, " of ",
             counted(rows, "top token"), changed == 1 ? " changes" : " change");
}

}  // namespace

std::string describe_effect(const Measures& measures) {
  const OutputMetrics* lead = nullptr;
  for (const OutputMetrics& output : measures.metrics) {
    if (output.rows == Rows::kValues || output.find("top1") == nullptr) continue;
    if (lead == nullptr || output.rows > lead->rows) lead = &output;
  }
  if (lead == nullptr || !measures.data) return {};
  return str(output_effect(*lead), measures.metrics.size() > 1 ? str(" in '", lead->name, "'") : "");
}

std::string describe_requirements(const Measures& measures) {
  const auto margin = [](const Outcome& each) {
    return (each.value - each.requirement.limit) * (each.requirement.is_ceiling ? -1 : 1);
  };
  std::map<std::pair<std::string, bool>, const Outcome*> tightest;
  for (const Outcome& each : measures.requirements) {
    const Outcome*& kept = tightest[{each.requirement.metric, each.requirement.is_ceiling}];
    if (kept == nullptr || margin(each) < margin(*kept)) kept = &each;
  }
  Names all;
  for (const auto& [key, outcome] : tightest) {
    const Requirement& wanted = outcome->requirement;
    const auto output = std::ranges::find(measures.metrics, wanted.output, &OutputMetrics::name);
    const Series* series = output == measures.metrics.end() ? nullptr : output->find(wanted.metric);
    const double row = series != nullptr && has_rows(wanted.metric) ? output->estimate(*series).worst_row : NAN;
    const bool has_worse_row = !std::isnan(row) && metric_value(row) != metric_value(outcome->value);
    all.push_back(str(wanted.metric, measures.metrics.size() > 1 ? str(" of '", wanted.output, "'") : "", " is ",
                      metric_value(outcome->value), " (at ", wanted.is_ceiling ? "most " : "least ",
                      precise(wanted.limit), " required", has_worse_row ? "; worst row " + metric_value(row) : "",
                      ")"));
  }
  return join(all);
}

std::string describe_metrics(const OutputMetrics& output) {
  Names lines{str("'", output.name, "'")};
  for (const Series& series : output.series) {
    const Estimate found = output.estimate(series);
    // A softmax of what are no scores says nothing. The JSON has it all the same.
    if (output.rows == Rows::kValues && (series.metric == "kl" || series.metric == "top1")) continue;
    const std::string value = str(series.metric, " ", metric_value(found.value));
    const bool has_worse_row = has_rows(series.metric) && !std::isnan(found.worst_row) &&
                               metric_value(found.worst_row) != metric_value(found.worst);
    const std::string row = has_worse_row ? "worst row " + metric_value(found.worst_row) : "";
    if (series.by_sample.size() == 1) {
      lines[0] += str(lines[0].ends_with('\'') ? ": " : ", ", value, has_worse_row ? " (" + row + ")" : "");
    } else {
      const std::string interval = found.interval ? str("95%: ", metric_value(found.interval->first), " to ",
                                                        metric_value(found.interval->second), "; ")
                                                  : "";
      lines.push_back(str("  ", value, " (", interval, "worst sample ", metric_value(found.worst),
                          has_worse_row ? ", " : "", row, ")"));
    }
  }
  Names changes;
  for (const LabelChange& change : output.changes)
    changes.push_back(str("'", change.sample, "' ", change.from, " -> ", change.to));
  if (!changes.empty()) lines.push_back("  changed: " + first_few(changes, 4));
  return join(lines, "\n");
}

std::string describe_outcome(const Outcome& outcome) {
  const Requirement& wanted = outcome.requirement;
  return str("'", wanted.output, "' ", wanted.metric, wanted.is_ceiling ? " at most " : " at least ",
             precise(wanted.limit), outcome.is_met() ? ": met, at " : ": missed, at ", metric_value(outcome.value));
}

std::string describe_samples(const Measures& measures) {
  const DataSummary& data = *measures.data;
  Names worst;
  for (const WorstSample& sample : data.worst) worst.push_back(str("'", sample.name, "' ", percent(sample.error)));
  worst.resize(std::min<size_t>(worst.size(), 3));
  return str(measures.samples, " compared, ", measures.thorough, " of them in full",
             data.over_budget > 0 ? str(", ", data.over_budget, " over the budget") : "",
             data.unreadable > 0 ? str(", ", data.unreadable, " left out") : "",
             worst.empty() ? "" : "; the largest errors: " + join(worst));
}

std::string describe_costliest(const std::vector<Cost>& costs) {
  Names names;
  for (const Cost& cost : costs) names.push_back(str("'", cost.weight.empty() ? cost.op : cost.weight, "'"));
  names.resize(std::min<size_t>(names.size(), 3));
  return names.empty() ? "" : "most is lost in " + join(names);
}

std::string describe_cost(const Cost& cost) {
  return str(cost.kl ? "KL " + rounded(*cost.kl) : "error " + percent(cost.error), " from ",
             cost.weight.empty() ? str("quantize '", cost.op, "'") : str("'", cost.weight, "'"),
             cost.weight.starts_with(cost.module) ? "" : " in " + cost.module,
             cost.module.empty() && !cost.weight.empty() ? str(" of op '", cost.op, "'") : "",
             cost.clipped > 0 ? str(", which clips ", percent(*cost.clipped)) : "");
}

}  // namespace milrun::golden
