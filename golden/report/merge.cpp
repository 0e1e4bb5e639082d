#include "golden/report/merge.h"

#include <set>

#include "golden/report/json_parts.h"
#include "golden/report/rules.h"
#include "golden/verdict/data_trials.h"
#include "runtime/io/files.h"

namespace milrun::golden {
namespace {

template <class Choice>
Choice choice_in(const Json& name, Choice last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Choice>(i)) == text_in(name)) return static_cast<Choice>(i);
  }
  throw Error("'", text_in(name), "' is unknown to this milrun");
}

Finding finding_in(const Json& json) {
  Finding finding{.rule = choice_in(json.at("rule"), static_cast<Rule>(static_cast<int>(Rule::kCount) - 1)),
                  .op = text_in(json.at("op")),
                  .message = json.at("message")};
  for (const auto& [name, value] : json.at("facts").items()) {
    if (value.is_boolean()) finding.facts.push_back({name, value.get<bool>()});
    if (value.is_number_integer()) finding.facts.push_back({name, value.get<int64_t>()});
    if (value.is_number_float()) finding.facts.push_back({name, value.get<double>()});
    if (value.is_string()) finding.facts.push_back({name, value.get<std::string>()});
    if (!value.is_array()) continue;
    if (value.empty() || !value[0].is_number()) {
      finding.facts.push_back({name, value.get<Names>()});
    } else {
      finding.facts.push_back({name, value.get<std::vector<double>>()});
    }
  }
  return finding;
}

Report shard_in(const Json& json) {
  require(json.at("verdict") != "error" || json.at("partial"),
          "it ended in an error: ", json.at("summary").get<std::string>());
  require(json.contains("data") && !json["data"].is_null() && !json["data"].at("shard").is_null(),
          "it is not the report of `parity --data --shard`");
  Report report{.model = text_in(json.at("model")),
                .source = text_in(json.at("source")),
                .verdict = choice_in(json.at("verdict"), Verdict::kError),
                .kind = choice_in(json.at("kind"), Kind::kWarning),
                .summary = finding_in(json.at("findings").at(0)),
                .diagnosis = {.culprit = text_in(json.at("culprit")),
                              .culprit_type = text_in(json.at("culprit_type")),
                              .module = text_in(json.at("module"))},
                .trials = json.at("trials"),
                .rerun = text_in(json.at("rerun")),
                .criteria = {.budget = json.at("budget")},
                .measures = measures_in(json)};
  for (size_t i = 1; i < json["findings"].size(); ++i) {
    const Finding finding = finding_in(json["findings"][i]);
    if (finding.rule == Rule::kKeepAtFp32) {
      report.diagnosis.cure = finding;
    } else {
      report.diagnosis.hints.push_back(finding);
    }
  }
  for (const Json& warning : json.at("warnings")) report.warnings.push_back(finding_in(warning));
  for (const Outcome& outcome : report.measures.requirements)
    report.criteria.requirements.push_back(outcome.requirement);
  return report;
}

void require_one_run(const std::vector<Report>& shards) {
  const size_t count = shards[0].measures.data->shard->count;
  std::set<size_t> seen;
  for (const Report& shard : shards) {
    const Shard& part = *shard.measures.data->shard;
    const bool asks_the_same = shard.criteria.budget == shards[0].criteria.budget &&
                               (shard.measures.is_partial || shards[0].measures.is_partial ||
                                shard.criteria.requirements == shards[0].criteria.requirements);
    require(shard.model == shards[0].model && shard.source == shards[0].source && part.count == count && count > 0 &&
                asks_the_same,
            "these reports are not of one run: their models, sources, limits or numbers of shards differ");
    require(seen.insert(part.index % count).second, "shard ", part.index, "/", count, " is given twice");
  }
  require(seen.size() == count, "only ", seen.size(), " of ", count, " shards are given");
}

void add_measures(Measures& all, const Measures& shard) {
  all.samples += shard.samples;
  all.is_partial |= shard.is_partial;
  merge_metrics(all.metrics, shard.metrics);
  DataSummary& data = *all.data;
  data.thorough += shard.data->thorough;
  data.over_budget += shard.data->over_budget;
  data.unreadable += shard.data->unreadable;
  data.problems.insert(data.problems.end(), shard.data->problems.begin(), shard.data->problems.end());
  data.worst.insert(data.worst.end(), shard.data->worst.begin(), shard.data->worst.end());
  std::ranges::stable_sort(data.worst, std::greater(), &WorstSample::error);
  data.worst.resize(std::min(data.worst.size(), policy::kWorstListed));
}

Report merge_shards(const std::vector<Report>& shards) {
  require_one_run(shards);
  Measures all{.data = DataSummary()};
  for (const Report& shard : shards) add_measures(all, shard.measures);
  if (!all.is_partial) all.requirements = check_requirements(shards[0].criteria.requirements, all.metrics);
  const auto missed = std::ranges::find_if_not(all.requirements, &Outcome::is_met);
  const bool misses = missed != all.requirements.end();

  // One shard may miss a requirement that the whole meets.
  const auto rank = [&](const Report& shard) {
    const bool is_miss = shard.summary.rule == Rule::kRequirementMissed;
    const int gravity = shard.kind == Kind::kLogic || shard.kind == Kind::kShape ? 4
                        : is_miss                                                ? (misses ? 1 : -1)
                        : shard.verdict == Verdict::kFail                        ? 3
                        : shard.verdict == Verdict::kError                       ? 2
                                                                                 : 0;
    return std::pair(gravity, shard.measures.data->worst.empty() ? 0 : shard.measures.data->worst[0].error);
  };
  Report merged = std::ranges::max(shards, {}, rank);
  all.data->decisive = merged.measures.data->decisive;
  if (misses && rank(merged).first <= 1) {
    merged.verdict = Verdict::kFail;
    merged.kind = merged.kind == Kind::kNone ? Kind::kPrecision : merged.kind;
    merged.summary = missed_requirement(*missed);
  } else if (rank(merged).first < 0) {
    merged = {.model = merged.model,
              .source = merged.source,
              .verdict = Verdict::kPass,
              .summary = {Rule::kRequirementsMet},
              .criteria = merged.criteria};
  }
  merged.warnings = unreadable_warning(*all.data);
  for (const Report& shard : shards) {
    for (const Finding& warning : shard.warnings) {
      const auto is_same = [&](const Finding& other) { return other.rule == warning.rule && other.op == warning.op; };
      if (std::ranges::none_of(merged.warnings, is_same)) merged.warnings.push_back(warning);
    }
  }
  merged.trials = static_cast<int>(all.data->thorough);
  merged.measures = std::move(all);
  return merged;
}

}  // namespace

std::variant<Report, std::vector<CaseResult>> merge_reports(
    const std::vector<std::pair<std::string, std::string>>& reports) {
  std::vector<Report> shards;
  std::vector<CaseResult> cases;
  for (const auto& [name, text] : reports) {
    within(name, [&, &text = text] {
      try {
        const Json json = Json::parse(text);
        if (!json.contains("cases")) return shards.push_back(shard_in(json));
        for (const Json& result : json["cases"]) cases.push_back(decode_case_result(result.dump()));
      } catch (const Json::exception& error) {
        throw Error("it is no JSON report of milrun's: ", error.what());
      }
    });
  }
  require(shards.empty() != cases.empty(), "give reports either of `parity --data --shard` or of `test`");
  if (!shards.empty()) return merge_shards(shards);
  std::ranges::stable_sort(cases, {}, &CaseResult::name);
  const auto twice = std::ranges::adjacent_find(cases, {}, &CaseResult::name);
  require(twice == cases.end(), "case ", twice == cases.end() ? "" : twice->name, " is in two of the reports");
  return cases;
}

}  // namespace milrun::golden
