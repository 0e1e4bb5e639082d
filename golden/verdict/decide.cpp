#include "golden/verdict/decide.h"

#include <cmath>

#include "golden/lint/device_rules.h"
#include "golden/lint/edges.h"
#include "golden/verdict/sum_watch.h"

namespace milrun::golden {
namespace {

constexpr Rule kAnyRefusal = Rule::kCount;

struct Consequence {
  Rule rule;
  Kind kind;  // `kNone` for an error.
  bool is_acceptable = false;
};

// The one order of gravity, from the gravest. Any other finding is a warning.
constexpr Consequence kConsequences[] = {
    {Rule::kKernelFault, Kind::kKernel},
    {Rule::kOutputCount, Kind::kShape},
    {Rule::kOutputShape, Kind::kShape},
    {Rule::kAssumedByExport, Kind::kShape},
    {Rule::kCannotRunAtShape, Kind::kShape, true},
    {Rule::kWrongFunction, Kind::kLogic},
    {Rule::kTracedInTraining, Kind::kLogic, true},
    {Rule::kMisnamedInputs, Kind::kLogic, true},
    {Rule::kStateLeftOut, Kind::kLogic, true},
    {Rule::kWrongPreprocessing, Kind::kPreprocessing},
    {Rule::kOverflow, Kind::kOverflow},
    {Rule::kCoarsePreprocessing, Kind::kPreprocessing},
    {Rule::kDarkImage, Kind::kPreprocessing, true},
    {Rule::kTooLarge, Kind::kCompression},
    {Rule::kLostPrecision, Kind::kPrecision},
    {Rule::kRoundedInput, Kind::kPrecision, true},
    {Rule::kCompressionLoss, Kind::kCompression},
    // Below those, since the ops that `reduce` cuts out keep their failure, and need not make a model that loads.
    {kAnyRefusal, Kind::kRefused, true},
    {Rule::kResultDiffers, Kind::kPrecision},
    {Rule::kRequirementMissed, Kind::kPrecision},
    {Rule::kInterrupted, Kind::kNone},
    {Rule::kLimitReached, Kind::kNone},
    {Rule::kNotConverted, Kind::kNone},
    {Rule::kRefused, Kind::kNone},
    {Rule::kSourceNotRepeatable, Kind::kNone},
    {Rule::kSourceRefusesInputs, Kind::kNone},
    {Rule::kSourceRefusesAllDrawn, Kind::kNone},
    {Rule::kDataEndedEarly, Kind::kNone, true},
    {Rule::kUnreadableSamples, Kind::kNone, true},
    {Rule::kNoPixels, Kind::kNone, true},
    {Rule::kNoValueCompared, Kind::kNone, true},
    {Rule::kNothingCompared, Kind::kNone},
    {Rule::kNoSampleRead, Kind::kNone},
    {Rule::kRequirementNotEvaluated, Kind::kNone, true},
    {Rule::kCannotTell, Kind::kNone, true},
    {Rule::kOnlyMeasured, Kind::kNone},
};

// The end of the table for a warning.
const Consequence* consequence_of(Rule rule) {
  return std::ranges::find(kConsequences, is_refused({rule}) ? kAnyRefusal : rule, &Consequence::rule);
}

// What a finding amounts to, given the sample that shows it. Nothing if that sample says nothing of it.
std::optional<Finding> weigh(const Finding& finding, const SampleResult& result) {
  const Rule rule = finding.rule;
  const Provenance from = result.provenance;
  if (rule == Rule::kSourceRefusesInputs && from == Provenance::kData)
    return Finding{Rule::kUnreadableSamples,
                   {{"message", "the source refuses it: " + finding.get<std::string>("message")}}};
  if (rule == Rule::kNothingCompared && from == Provenance::kData)
    return Finding{Rule::kUnreadableSamples, {{"message", "no output of the source has a number for it"}}};
  const bool is_unjudged = rule == Rule::kSourceRefusesInputs || rule == Rule::kNothingCompared ||
                           rule == Rule::kNoValueCompared || rule == Rule::kCannotTell;
  if (from == Provenance::kVaried && is_unjudged) return std::nullopt;
  if (from != Provenance::kDrawn && from != Provenance::kUnusual && from != Provenance::kProbe) return finding;

  const Facts drawn{{"inputs", result.name}};
  const Kind kind = kind_of(finding);
  // Without a source, only rounding can give an output another shape.
  const bool is_by_rounding = rule == Rule::kOutputShape && !finding.get<bool>("has_source");
  if (((kind == Kind::kShape || kind == Kind::kLogic) && !is_by_rounding) || rule == Rule::kWrongPreprocessing)
    return finding;
  if (from == Provenance::kProbe) return rule == Rule::kFailsOnUnusualInputs ? std::optional(finding) : std::nullopt;
  if (rule == Rule::kSourceRefusesInputs) return Finding{Rule::kSourceRefusesDrawn, drawn};
  if (rule == Rule::kNothingCompared) return std::nullopt;
  if (from == Provenance::kDrawn || rule == Rule::kDarkImage) return finding;
  if (result.depth == Depth::kMeasured) return std::nullopt;  // It does not know its cause.
  if (kind != Kind::kNone) return Finding{.rule = Rule::kFailsOnUnusualInputs, .facts = drawn, .causes = {finding}};
  const bool follows_from_scale = rule == Rule::kHiddenOverflow || rule == Rule::kTiesMatter ||
                                  rule == Rule::kSumNearLimit || rule == Rule::kCannotTell ||
                                  rule == Rule::kScoresAreNoProbabilities;
  return follows_from_scale ? std::nullopt : std::optional(finding);
}

Finding unless_ignored(Finding finding, Provenance from, const Criteria& criteria) {
  // A sample of the user's own that the model cannot run has not been judged.
  const bool is_unjudged = finding.rule == Rule::kCannotRunAtShape && is_users_own(from);
  const bool may_be = gravity_of(finding) == 0 || (is_acceptable(finding.rule) && !is_unjudged);
  if (may_be && criteria.ignores(finding.rule)) finding.set({"ignored", true});
  return finding;
}

// `least` is null where the other samples are not known, and may yet excuse a small output.
std::vector<Finding> standing(const SampleResult& result, const Criteria& criteria, const LeastScales* least) {
  std::vector<Finding> all;
  for (const Finding& finding : result.findings) {
    if (finding.has("needed_scale")) {
      if (least == nullptr) continue;
      const auto scale = least->find(scale_name(finding));
      if (scale != least->end() && finding.get<double>("needed_scale") <= scale->second) continue;
    }
    if (const std::optional<Finding> weighed = weigh(finding, result))
      all.push_back(unless_ignored(*weighed, result.provenance, criteria));
  }
  return all;
}

// A sample that fails outranks a pass that could be made safer, and that any other pass.
std::pair<int, double> rank_with(const SampleResult& result, std::span<const Finding> findings) {
  const bool is_usual_pass = result.margin && result.provenance <= Provenance::kExample;
  const int of_plain_pass = result.provenance == Provenance::kVaried ? -2 : -1;
  std::pair rank(!is_usual_pass ? -3 : hides_overflow(findings) ? 0 : of_plain_pass, error_of(result));
  for (const Finding& finding : findings) {
    if (gravity_of(finding) == 0 || needs_every_sample(finding.rule)) continue;
    const double size = finding.has("needed_scale") ? finding.get<double>("needed_scale") : error_of(result);
    rank = std::max(rank, {gravity_of(finding), size});
  }
  return rank;
}

LeastScales least_scales_of(std::span<const SampleResult> results) {
  std::map<std::string, std::vector<double>> peaks;
  for (const SampleResult& result : results) {
    for (const SmallOutput& output :
         is_measured(result) ? std::span(result.small_outputs) : std::span<const SmallOutput>())
      peaks[output.name].push_back(output.peak);
  }
  LeastScales least;
  for (auto& [name, all] : peaks) {
    std::ranges::sort(all);
    least[name] = policy::kLeastShareOfUsualPeak * all[(all.size() - 1) / 2];
  }
  return least;
}

// Gathers what stands of the results, sample by sample and then as a whole.
class Evidence {
 public:
  Evidence(std::span<const SampleResult> results, const Criteria& criteria) : results_(results), criteria_(criteria) {
    measures.least_scales = least_scales_of(results);
    for (size_t position = 0; position < results.size(); ++position) add(position);
    account_for_samples();
    if (!measures.is_partial && measures.samples > 0) account_for_requirements();
    std::ranges::stable_sort(data_.worst, std::greater(), &WorstSample::error);
    data_.worst.resize(std::min(data_.worst.size(), policy::kWorstListed));
    if (decisive) data_.decisive = results[*decisive].name;
    const bool has_data = std::ranges::count(results, Provenance::kData, &SampleResult::provenance) > 0;
    if (has_data || !measures.requirements.empty()) measures.data = data_;
  }

  Measures measures;
  std::optional<size_t> decisive;
  std::vector<Finding> of_decisive;
  std::vector<Finding> findings;  // Of all, once each.

 private:
  void add(size_t position) {
    const SampleResult& result = results_[position];
    std::vector<Finding> own = standing(result, criteria_, &measures.least_scales);
    measures.is_partial |= std::ranges::count(own, Rule::kInterrupted, &Finding::rule) > 0;
    if (const auto problem = std::ranges::find(own, Rule::kUnreadableSamples, &Finding::rule); problem != own.end()) {
      if (static_cast<size_t>(data_.unreadable++) < policy::kMostListed)
        data_.problems.emplace_back(result.name, problem->get<std::string>("message"));
      return;
    }
    // Only a sample that was looked into can say that its output is not empty, constant or dark.
    const bool is_witness = result.depth >= Depth::kScreened && result.provenance < Provenance::kProbe;
    (is_witness && witnesses_++ > 0 ? merge_warnings : add_warnings)(findings, own);
    if (result.provenance == Provenance::kModel) return;
    if (const auto rank = rank_with(result, own); !decisive || rank > decisive_rank_) {
      decisive = position;
      decisive_rank_ = rank;
      of_decisive = own;
    }
    measures.thorough += result.depth == Depth::kFull && result.provenance != Provenance::kProbe ? 1 : 0;
    if (!is_measured(result)) return;
    ++measures.samples;
    merge_metrics(measures.metrics, result.metrics);
    const auto fails = [](const Finding& each) { return kind_of(each) != Kind::kNone && !is_acceptable(each.rule); };
    data_.over_budget += std::ranges::any_of(own, fails) ? 1 : 0;
    data_.worst.push_back({result.name, error_of(result, measures.least_scales), position});
  }

  void note(Finding finding) { findings.push_back(unless_ignored(std::move(finding), Provenance::kModel, criteria_)); }

  void account_for_samples() {
    if (data_.unreadable > 0) {
      Names names;
      for (const auto& [name, problem] : data_.problems) names.push_back(name);
      note({Rule::kUnreadableSamples,
            {{"count", data_.unreadable}, {"samples", names}, {"message", data_.problems[0].second}}});
    }
    if (std::ranges::any_of(findings, gravity_of)) return;
    const auto compares = [](const SampleResult& result) { return is_measured(result) && result.compared > 0; };
    const auto is_unexamined = [](const SampleResult& result) { return result.depth == Depth::kMeasured; };
    if (measures.samples == 0) {
      note({Rule::kNoSampleRead});
    } else if (std::ranges::none_of(results_, compares) &&
               std::ranges::count(findings, Rule::kNoValueCompared, &Finding::rule) == 0) {
      note({Rule::kNoValueCompared});
    } else if (std::ranges::any_of(results_, is_unexamined)) {
      note({Rule::kOnlyMeasured});
    } else if (measures.samples == 1 && results_[*decisive].is_compressed) {
      note({Rule::kOneSample});
    }
  }

  void account_for_requirements() {
    for (const Requirement& wanted : criteria_.requirements) {
      const std::vector<Outcome> outcomes = check_requirement(wanted, measures.metrics);
      const auto about = [](Rule rule, const Requirement& of) {
        return Finding{
            rule, {{"output", of.output}, {"metric", of.metric}, {"limit", of.limit}, {"is_ceiling", of.is_ceiling}}};
      };
      if (outcomes.empty())
        note(about(Rule::kRequirementNotEvaluated, wanted).with({{"measured", metric_names(measures.metrics)}}));
      for (const Outcome& outcome : outcomes) {
        measures.requirements.push_back(outcome);
        if (!outcome.is_met())
          note(about(Rule::kRequirementMissed, outcome.requirement).with({{"value", outcome.value}}));
      }
    }
  }

  std::span<const SampleResult> results_;
  const Criteria& criteria_;
  DataSummary data_;
  std::pair<int, double> decisive_rank_;
  int64_t witnesses_ = 0;
};

}  // namespace

Decision decide(std::span<const SampleResult> results, const Criteria& criteria) {
  Evidence evidence(results, criteria);
  Decision decision{.measures = std::move(evidence.measures), .decisive = evidence.decisive};
  const SampleResult* sample = evidence.decisive ? &results[*evidence.decisive] : nullptr;
  std::ranges::stable_sort(evidence.findings, std::greater(), gravity_of);
  const int gravity = evidence.findings.empty() ? 0 : gravity_of(evidence.findings[0]);
  const auto own = std::ranges::find(evidence.of_decisive, gravity, gravity_of);

  if (gravity > 0) {
    // A mistake in the capture is the model's, whichever sample shows it.
    decision.is_of_one_sample = own != evidence.of_decisive.end() && !needs_every_sample(own->rule) &&
                                (kind_of(*own) != Kind::kLogic || !is_acceptable(own->rule));
    decision.summary = decision.is_of_one_sample ? *own : evidence.findings[0];
    const bool is_by_compression = decision.summary.rule == Rule::kRequirementMissed && sample->is_compressed;
    decision.kind = is_by_compression ? Kind::kCompression : kind_of(decision.summary);
    decision.verdict = decision.kind == Kind::kNone ? Verdict::kError : Verdict::kFail;
  } else {
    decision.is_of_one_sample = sample->margin && sample->provenance <= Provenance::kExample;
    decision.summary = decision.is_of_one_sample ? *sample->margin : Finding{Rule::kAccepted};
    decision.verdict = Verdict::kPass;
  }
  // The outputs and the metrics tell of lesser errors, and the summary of its like in other samples.
  for (const Finding& finding : evidence.findings) {
    const bool is_told =
        (kind_of(finding) != Kind::kNone && !is_acceptable(finding.rule)) || finding.rule == Rule::kOnlyMeasured;
    const bool is_summary = finding.rule == decision.summary.rule && gravity_of(finding) > 0 &&
                            (finding.op == decision.summary.op || !is_refused(finding));
    const bool is_its_cause = finding.rule == Rule::kHiddenOverflow && decision.kind == Kind::kOverflow;
    const auto refuses_it = [&](const Finding& other) { return other.op == finding.op && is_refused(other); };
    const bool is_moot = finding.rule == Rule::kDeviceMayDiffer && std::ranges::any_of(evidence.findings, refuses_it);
    if (!is_told && !is_summary && !is_its_cause && !is_moot) decision.warnings.push_back(finding);
  }

  std::vector<Finding> forbidden = decision.warnings;
  std::erase_if(forbidden, [](const Finding& warning) { return warning.has("ignored"); });
  if (criteria.strict && gravity == 0 && !forbidden.empty()) {
    decision.summary = {
        .rule = Rule::kStrict, .facts = {{"warnings", std::ssize(forbidden)}}, .causes = {forbidden[0]}};
    decision.is_of_one_sample = false;
    decision.kind = Kind::kWarning;
    decision.verdict = Verdict::kFail;
  }
  return decision;
}

std::string scale_name(const Finding& finding) {
  return finding.get<std::string>(finding.has("scale_of") ? "scale_of" : "output");
}

Decision decide(const Finding& obstacle) { return decide(std::vector<SampleResult>{{.findings = {obstacle}}}, {}); }

std::pair<int, double> rank_of(const SampleResult& result, const Criteria& criteria) {
  return rank_with(result, standing(result, criteria, nullptr));
}

double error_of(const SampleResult& result, const LeastScales& least) {
  double error = result.error;
  for (const SmallOutput& output : result.small_outputs) {
    const double scale = std::max(output.peak, least.contains(output.name) ? least.at(output.name) : 0);
    error = std::max(error, times_over(output.error, scale));
  }
  return error;
}

int gravity_of(const Finding& finding) {
  return finding.has("ignored") ? 0 : static_cast<int>(std::end(kConsequences) - consequence_of(finding.rule));
}

Kind kind_of(const Finding& finding) {
  return gravity_of(finding) > 0 ? consequence_of(finding.rule)->kind : Kind::kNone;
}

bool is_acceptable(Rule rule) { return gravity_of({rule}) > 0 && consequence_of(rule)->is_acceptable; }

bool hides_overflow(std::span<const Finding> findings) {
  return std::ranges::any_of(findings, [](const Finding& warning) {
    return warning.rule == Rule::kHiddenOverflow || tells_of_sum_overflow(warning);
  });
}

}  // namespace milrun::golden
