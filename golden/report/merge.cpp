#include "golden/report/merge.h"

#include <set>

#include "golden/report/shards.h"
#include "runtime/io/files.h"

namespace milrun::golden {
namespace {

// Each run that has a part among them must have all its parts there, once.
void require_whole_runs(const std::vector<Shard>& parts) {
  std::map<std::pair<std::string, size_t>, std::set<size_t>> runs;
  for (const Shard& part : parts) {
    require(part.count > 0, "a report has no number of shards");
    require(runs[{part.digest, part.count}].insert(part.index % part.count).second, "shard ", part.index, "/",
            part.count, " is given twice");
  }
  for (const auto& [run, seen] : runs) {
    require(seen.size() == run.second, "only ", seen.size(), " of ", run.second, " shards are given",
            runs.size() > 1 ? " for one run. The others have other cases or options" : "");
  }
}

Report merge_shards(const std::vector<Report>& shards) {
  // An interrupted shard of version 0.1 names no requirement, and only one that failed by it says that it was strict.
  Criteria criteria =
      std::ranges::max(shards, {}, [](const Report& each) { return each.criteria.requirements.size(); }).criteria;
  std::vector<Shard> parts;
  std::vector<SampleResult> results;
  for (const Report& shard : shards) {
    const bool asks_the_same = shard.measures.is_partial || shard.criteria.requirements == criteria.requirements;
    require(
        asks_the_same && shard.shard->digest == shards[0].shard->digest && shard.shard->count == shards[0].shard->count,
        "these reports are not of one run: their models, sources, samples, options or numbers of shards differ");
    criteria.strict |= shard.criteria.strict;
    parts.push_back(*shard.shard);
    results.insert(results.end(), shard.results.begin(), shard.results.end());
  }
  require_whole_runs(parts);
  Report merged{.model = shards[0].model, .source = shards[0].source, .criteria = criteria};
  merged.take(decide(results, criteria));
  for (const Report& shard : shards) {
    if (shard.device) merged.device = shard.device;
    const bool has_the_sample =
        shard.decisive && merged.decisive && shard.results[*shard.decisive].name == results[*merged.decisive].name;
    if (!has_the_sample || shard.summary.rule != merged.summary.rule) continue;
    merged.diagnosis = shard.diagnosis;
    merged.rerun = shard.rerun;
  }
  return merged;
}

}  // namespace

std::variant<Report, Suite> merge_reports(const std::vector<std::pair<std::string, std::string>>& reports) {
  std::vector<Report> shards;
  Suite suite;
  std::vector<Shard> parts;
  for (const auto& [name, text] : reports) {
    within(name, [&, &text = text] {
      try {
        const Json json = Json::parse(text);
        if (!json.contains("cases")) return shards.push_back(shard_in(json));
        for (const Json& result : json["cases"]) suite.cases.push_back(decode_case_result(result.dump()));
        if (!json.value("shard", Json()).is_null()) parts.push_back(part_in(json["shard"]));
      } catch (const Json::exception& error) {
        throw Error("it is no JSON report of milrun's: ", error.what());
      }
    });
  }
  std::vector<CaseResult>& cases = suite.cases;
  require(shards.empty() != cases.empty(), "give reports either of `parity --data --shard` or of `test`");
  if (!shards.empty()) return merge_shards(shards);
  require_whole_runs(parts);
  std::ranges::stable_sort(cases, {}, &CaseResult::name);
  const auto twice = std::ranges::adjacent_find(cases, {}, &CaseResult::name);
  require(twice == cases.end(), "case ", twice == cases.end() ? "" : twice->name, " is in two of the reports");
  return suite;
}

}  // namespace milrun::golden
