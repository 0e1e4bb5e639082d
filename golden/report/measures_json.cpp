#include "golden/report/json_parts.h"

namespace milrun::golden {
namespace {

constexpr std::string_view kRowNames[] = {"values", "labels", "tokens"};

Json tallies_json(const std::vector<Tally>& tallies) {
  return list(tallies, [](const Tally& tally) { return Json::array({number(tally.sum), tally.weight}); });
}

std::vector<Tally> tallies_in(const Json& json) {
  std::vector<Tally> tallies;
  for (const Json& tally : json) tallies.push_back({number_in(tally.at(0)), tally.at(1).get<double>()});
  return tallies;
}

Json metrics_json(const OutputMetrics& output) {
  Json json{{"psnr", nullptr}, {"cosine", nullptr}, {"top1", nullptr}, {"kl", nullptr}};
  Json spreads = Json::object();
  for (const Series& series : output.series) {
    const Estimate found = output.estimate(series);
    json[series.metric] = number(found.value);
    spreads[series.metric] = {
        {"interval",
         found.interval ? Json::array({number(found.interval->first), number(found.interval->second)}) : Json()},
        {"worst", number(found.worst)},
        {"worst_hundredth", number(found.worst_hundredth)},
        {"worst_tenth", number(found.worst_tenth)},
        {"by_sample",
         list(series.by_sample, [&](const Tally& tally) { return number(output.value_of(series, tally)); })}};
  }
  const auto mean = [](const Tally& tally) { return tally.weight > 0 ? number(tally.mean()) : Json(); };
  json["spread"] = std::move(spreads);
  json["rows"] = kRowNames[static_cast<int>(output.rows)];
  json["changed"] = list(output.changes, [](const LabelChange& change) {
    return Json{{"sample", change.sample}, {"source", change.from}, {"model", change.to}};
  });
  json["by_position"] = output.kl_by_position.empty() ? Json()
                                                      : Json{{"kl", list(output.kl_by_position, mean)},
                                                             {"top1", list(output.top1_by_position, mean)}};
  return json;
}

// What merging needs beyond the means.
Json tallies_json(const OutputMetrics& output) {
  Json series = Json::object();
  for (const Series& each : output.series) series[each.metric] = tallies_json(each.by_sample);
  return {{"peak", output.peak}, {"series", std::move(series)}};
}

Json data_json(const Measures& measures) {
  const DataSummary& data = *measures.data;
  Json json{{"thorough", data.thorough},
            {"over_budget", data.over_budget},
            {"unreadable", data.unreadable},
            {"problems",
             list(data.problems,
                  [](const auto& problem) { return Json{{"sample", problem.first}, {"message", problem.second}}; })},
            {"worst", list(data.worst,
                           [](const WorstSample& sample) {
                             return Json{{"sample", sample.name}, {"error", number(sample.error)}};
                           })},
            {"decisive", text_or_null(data.decisive)},
            {"shard", nullptr}};
  if (!data.shard) return json;
  json["shard"] = {{"index", data.shard->index}, {"count", data.shard->count}, {"tallies", Json::object()}};
  for (const OutputMetrics& output : measures.metrics) json["shard"]["tallies"][output.name] = tallies_json(output);
  return json;
}

}  // namespace

Json measures_json(const Measures& measures) {
  Json metrics = Json::object();
  for (const OutputMetrics& output : measures.metrics) metrics[output.name] = metrics_json(output);
  const auto outcome_json = [](const Outcome& outcome) {
    const Requirement& wanted = outcome.requirement;
    return Json{{"output", wanted.output},         {"metric", wanted.metric},        {"limit", number(wanted.limit)},
                {"is_ceiling", wanted.is_ceiling}, {"value", number(outcome.value)}, {"met", outcome.is_met()}};
  };
  return {{"samples", measures.samples},
          {"partial", measures.is_partial},
          {"metrics", std::move(metrics)},
          {"requirements", list(measures.requirements, outcome_json)},
          {"data", measures.data ? data_json(measures) : Json()}};
}

Measures measures_in(const Json& report) {
  const Json& data = report.at("data");
  const Json& shard = data.at("shard");
  Measures measures{.samples = report.at("samples"), .is_partial = report.at("partial")};
  DataSummary& summary =
      measures.data.emplace(DataSummary{data.at("thorough"), data.at("over_budget"), data.at("unreadable")});
  summary.decisive = text_in(data.at("decisive"));
  summary.shard = Shard{shard.at("index"), shard.at("count")};
  for (const Json& problem : data.at("problems"))
    summary.problems.emplace_back(problem.at("sample"), problem.at("message"));
  for (const Json& sample : data.at("worst"))
    summary.worst.push_back({sample.at("sample"), number_in(sample.at("error"))});
  for (const Json& outcome : report.at("requirements"))
    measures.requirements.push_back(
        {{outcome.at("output"), outcome.at("metric"), number_in(outcome.at("limit")), outcome.at("is_ceiling")}});
  for (const auto& [name, tallies] : shard.at("tallies").items()) {
    const Json& means = report.at("metrics").at(name);
    OutputMetrics& output = measures.metrics.emplace_back(OutputMetrics{.name = name, .peak = tallies.at("peak")});
    const auto rows = std::ranges::find(kRowNames, means.at("rows").get<std::string>());
    if (rows != std::end(kRowNames)) output.rows = static_cast<OutputMetrics::Rows>(rows - kRowNames);
    for (const auto& [metric, by_sample] : tallies.at("series").items()) {
      if (!by_sample.empty()) output.series.push_back({metric, tallies_in(by_sample)});
    }
    for (const Json& change : means.at("changed"))
      output.changes.push_back({change.at("sample"), change.at("source"), change.at("model")});
  }
  return measures;
}

}  // namespace milrun::golden
