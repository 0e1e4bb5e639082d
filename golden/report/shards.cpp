#include "golden/report/shards.h"

#include "golden/report/rules.h"

namespace milrun::golden {
namespace {

constexpr std::string_view kProvenances[] = {"data",    "inputs",  "drawn", "varied",
                                             "example", "unusual", "probe", "model"};
constexpr std::string_view kDepths[] = {"none", "measured", "screened", "full"};
constexpr std::string_view kScores[] = {"no", "likely", "surely"};

template <class Choice>
Choice choice_in(const Json& name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  require(found != names.end(), name.dump(), " is unknown to this milrun");
  return static_cast<Choice>(found - names.begin());
}

Json result_json(const SampleResult& result) {
  return {{"name", result.name},
          {"from", kProvenances[static_cast<int>(result.provenance)]},
          {"depth", kDepths[static_cast<int>(result.depth)]},
          {"findings", list(result.findings, finding_json)},
          {"margin", result.margin ? finding_json(*result.margin) : Json()},
          {"compared", result.compared},
          {"error", number(result.error)},
          {"small_outputs",
           list(result.small_outputs,
                [](const SmallOutput& each) { return Json::array({each.name, each.peak, number(each.error)}); })},
          {"compressed", result.is_compressed}};
}

Finding finding_in(const Json& json) {
  Finding finding{.rule = rule_named(json.at("rule").get<std::string>()),
                  .op = text_in(json.at("op")),
                  .message = json.at("message")};
  for (const auto& [name, value] : json.at("facts").items()) {
    if (value.is_boolean()) {
      finding.set({name, value.get<bool>()});
    } else if (value.is_number_integer()) {
      finding.set({name, value.get<int64_t>()});
    } else if (value.is_number() || name == "value" || name == "peak") {  // These two may not be finite.
      finding.set({name, number_in(value)});
    } else if (value.is_string()) {
      finding.set({name, value.get<std::string>()});
    } else {
      finding.set(value.empty() || !value.at(0).is_number() ? Fact{name, value.get<Names>()}
                                                            : Fact{name, value.get<std::vector<double>>()});
    }
  }
  return finding;
}

SampleResult result_in(const Json& json) {
  SampleResult result{json.at("name"), choice_in<Provenance>(json.at("from"), kProvenances),
                      choice_in<Depth>(json.at("depth"), kDepths)};
  std::ranges::transform(json.at("findings"), std::back_inserter(result.findings), finding_in);
  if (!json.at("margin").is_null()) result.margin = finding_in(json["margin"]);
  result.compared = json.at("compared");
  result.error = number_in(json.at("error"));
  for (const Json& each : json.at("small_outputs"))
    result.small_outputs.push_back({each.at(0), each.at(1), number_in(each.at(2))});
  result.is_compressed = json.at("compressed");
  return result;
}

Json tallies_json(const OutputMetrics& output) {
  Json json{{"peak", output.peak},
            {"series", Json::object()},
            {"scores", kScores[static_cast<int>(output.scores)]},
            {"long_rows", output.has_long_rows}};
  for (const Series& each : output.series) {
    json["series"][each.metric] =
        list(each.by_sample, [](const Tally& tally) { return Json::array({number(tally.sum), tally.weight}); });
    json["extremes"][each.metric] = {number(each.lowest), number(each.highest)};
  }
  return json;
}

OutputMetrics metrics_in(const std::string& name, const Json& tallies, const Json& means) {
  OutputMetrics output{name, choice_in<OutputMetrics::Rows>(means.at("rows"), kRowNames),
                       choice_in<OutputMetrics::Scores>(tallies.value("scores", "no"), kScores),
                       tallies.value("long_rows", false), tallies.at("peak")};
  for (const auto& [metric, by_sample] : tallies.at("series").items()) {
    for (const Json& tally : by_sample)
      output.find_or_add(metric).by_sample.push_back({number_in(tally.at(0)), tally.at(1)});
    if (by_sample.empty() || !tallies.contains("extremes")) continue;
    output.series.back().lowest = number_in(tallies["extremes"].at(metric).at(0));
    output.series.back().highest = number_in(tallies["extremes"].at(metric).at(1));
  }
  for (const Json& change : means.at("changed"))
    output.changes.push_back({change.at("sample"), change.at("source"), change.at("model")});
  return output;
}

// Version 0.1 wrote no results, but its summary, warnings and counts say what they were.
void add_results_of_version_0_1(const Json& json, Report& report) {
  const Json& data = json.at("data");
  const Json& summary = json.at("findings").at(0);
  SampleResult usual{.provenance = Provenance::kData,
                     .depth = Depth::kScreened,
                     .compared = 1,
                     .is_compressed = json.at("kind") == "compression"};
  for (const Json& warning : json.at("warnings")) {
    if (warning.at("rule") != "unreadable_samples") usual.findings.push_back(finding_in(warning));
  }
  std::vector<SampleResult>& results = report.results;
  const size_t samples = json.at("samples");
  const size_t unreadable = data.at("unreadable");
  require(std::max(samples, unreadable) <= policy::kMostSamplesInAShard, "its counts are damaged");
  results.assign(samples, usual);
  for (size_t i = 0; i < samples; ++i) {
    if (i < data.at("thorough")) results[i].depth = Depth::kFull;
    if (i >= data.at("worst").size()) continue;
    results[i].name = data["worst"][i].at("sample");
    results[i].error = number_in(data["worst"][i].at("error"));
  }
  const auto named = std::ranges::find(results, text_in(data.at("decisive")), &SampleResult::name);
  SampleResult& decisive =
      named != results.end()
          ? *named
          : results.emplace_back(SampleResult{text_in(data["decisive"]), Provenance::kExample, Depth::kScreened});
  report.criteria.strict = summary.at("rule") == "strict";
  if (json.at("verdict") == "pass") {
    decisive.margin =
        Finding{.rule = summary["rule"] == "only_shapes_compared" ? Rule::kAccepted : finding_in(summary).rule,
                .message = summary.at("message")};
  } else if (summary["rule"] != "requirement_missed") {
    if (!report.criteria.strict) decisive.findings.push_back(finding_in(summary));
  } else if (data.at("over_budget") > 0 || json["kind"] == "overflow") {
    // A missed requirement took the place of the sample's own failure.
    const Rule rule = json["kind"] == "overflow" ? Rule::kOverflow
                      : usual.is_compressed      ? Rule::kCompressionLoss
                                                 : Rule::kLostPrecision;
    decisive.findings.push_back({.rule = rule, .message = "a sample of this shard fails, whatever the requirements"});
  }
  for (size_t i = 0; i < unreadable; ++i) {
    const Json& problem = data.at("problems").at(std::min(i, data["problems"].size() - 1));
    results.push_back({problem.at("sample"),
                       Provenance::kData,
                       Depth::kNone,
                       {{Rule::kUnreadableSamples, {{"message", problem.at("message").get<std::string>()}}}}});
  }
  if (json.at("partial")) results.push_back({.findings = {{Rule::kInterrupted}}});
  report.shard->digest = str(report.model, '\n', report.source, '\n', report.criteria.budget);
}

}  // namespace

Json shard_json(const Report& report) {
  Json json = part_json(*report.shard);
  json["tallies"] = Json::object();
  for (const OutputMetrics& output : report.measures.metrics) json["tallies"][output.name] = tallies_json(output);
  json["require"] = list(report.criteria.requirements, requirement_json);
  json["ignore"] = list(report.criteria.ignored, [](Rule rule) { return name_of(rule); });
  json["strict"] = report.criteria.strict;
  json["results"] = list(report.results, result_json);
  return json;
}

Report shard_in(const Json& json) {
  const bool is_shard = json.contains("data") && !json["data"].is_null() && !json["data"].at("shard").is_null();
  require(is_shard || json.at("verdict") != "error", "it ended in an error: ", json.at("summary").get<std::string>());
  require(is_shard, "it is not the report of `parity --data --shard`");
  const Json& shard = json["data"]["shard"];
  Report report{.model = text_in(json.at("model")),
                .source = text_in(json.at("source")),
                .diagnosis = {.culprit = text_in(json.at("culprit")),
                              .culprit_type = text_in(json.at("culprit_type")),
                              .module = text_in(json.at("module"))},
                .rerun = text_in(json.at("rerun")),
                .criteria = {.budget = json.at("budget"), .strict = shard.value("strict", false)},
                .shard = part_in(shard)};
  for (size_t i = 1; i < json.at("findings").size(); ++i) {
    const Finding finding = finding_in(json["findings"][i]);
    if (finding.rule == Rule::kKeepAtFp32) report.diagnosis.fp32_fix = finding;
    if (finding.rule != Rule::kKeepAtFp32) report.diagnosis.hints.push_back(finding);
  }
  if (const Json device = json.value("device", Json()); !device.is_null()) {
    const Json& share = device.at("neural_engine_share");
    report.device = {device.at("systems"),
                     device.at("specification_version"),
                     share.is_null() ? std::nullopt : std::optional(number_in(share)),
                     device.at("partly_unknown"),
                     device.at("splits"),
                     device.at("splitting_types")};
  }
  for (const Json& each : shard.value("require", json.at("requirements")))
    report.criteria.requirements.push_back(
        {each.at("output"), each.at("metric"), number_in(each.at("limit")), each.at("is_ceiling")});
  for (const Json& name : shard.value("ignore", Json::array()))
    report.criteria.ignored.push_back(rule_named(name.get<std::string>()));
  if (shard.contains("results")) {
    std::ranges::transform(shard["results"], std::back_inserter(report.results), result_in);
  } else {
    add_results_of_version_0_1(json, report);
  }
  // Tallies add up, so one result may hold those of all.
  const auto first = std::ranges::find_if(report.results, is_measured);
  for (const auto& [name, tallies] : shard.at("tallies").items()) {
    require(first != report.results.end(), "it has metrics, but no sample");
    first->metrics.push_back(metrics_in(name, tallies, json.at("metrics").at(name)));
  }
  report.take(decide(report.results, report.criteria));
  return report;
}

}  // namespace milrun::golden
