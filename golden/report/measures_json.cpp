#include "golden/report/json_parts.h"

namespace milrun::golden {
namespace {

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
        {"worst_row", std::isnan(found.worst_row) ? Json() : number(found.worst_row)},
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

Json data_json(const Measures& measures) {
  const DataSummary& data = *measures.data;
  return {{"thorough", measures.thorough},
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
}

}  // namespace

Json measures_json(const Measures& measures) {
  Json metrics = Json::object();
  for (const OutputMetrics& output : measures.metrics) metrics[output.name] = metrics_json(output);
  const auto outcome_json = [](const Outcome& outcome) {
    Json json = requirement_json(outcome.requirement);
    json.update({{"value", number(outcome.value)}, {"met", outcome.is_met()}});
    return json;
  };
  return {{"samples", measures.samples},
          {"partial", measures.is_partial},
          {"metrics", std::move(metrics)},
          {"requirements", list(measures.requirements, outcome_json)},
          {"data", measures.data ? data_json(measures) : Json()}};
}

}  // namespace milrun::golden
