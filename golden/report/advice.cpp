#include "golden/report/advice.h"

#include "base/caller.h"
#include "golden/report/measures_text.h"
#include "golden/report/quoting.h"
#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

Saying keep_at_fp32(const Finding& fix) {
  const std::string words =
      str("Keep ", counted(std::ssize(fix.get<Names>("ops")), "op"), " at fp32, with ",
          percent(1 - fix.get<double>("multiply_adds_at_fp16")), " of the model's work. Add this to ct.convert");
  return {.fix = words, .code = op_selector(fix)};
}

std::string require_argument(const std::vector<Requirement>& requirements) {
  std::map<std::string, Names> limits;
  for (const Requirement& each : requirements) {
    const std::string limit = precise(each.limit);
    limits[each.output].push_back(str(quote_for_python(each.metric), ": ",
                                      each.is_ceiling == is_better_low(each.metric) ? limit
                                      : each.is_ceiling                             ? str("(None, ", limit, ")")
                                                                                    : str("(", limit, ", None)")));
  }
  Names entries;
  for (const auto& [output, own] : limits)
    entries.push_back(output.empty() ? join(own) : str(quote_for_python(output), ": {", join(own), "}"));
  return entries.empty() ? "" : str(", require={", join(entries), "}");
}

// Where milrun has a search for this kind of failure, that or what is left to do after it.
std::optional<Saying> search_for(const Report& report, bool follows_other_fix) {
  const Rule rule = report.summary.rule;
  const std::string require = require_argument(report.criteria.requirements);
  const std::string_view lead = follows_other_fix ? "Or let" : "Let";
  if (report.kind == Kind::kCompression && rule != Rule::kTooLarge) {
    if (!report.sizes.empty()) return Saying{.fix = "No size that compress tried will do. Loosen the limit"};
    return Saying{.fix = str(lead, " milrun give each weight the bits that it needs"),
                  .code = str("mlmodel = milrun.compress(dense_model, samples", require, ").model")};
  }
  const bool is_wrong = rule == Rule::kWrongFunction || rule == Rule::kOutputShape;
  const bool is_rounded = report.kind == Kind::kOverflow || report.kind == Kind::kPrecision;
  if (report.diagnosis.mistake || report.diagnosis.fp32_fix || report.summary.has("part") ||
      rule == Rule::kResultDiffers || (!is_wrong && (!is_rounded || follows_other_fix)))
    return {};
  const std::optional<SourceOp>& op = report.diagnosis.source_op;
  if (report.repairs) {
    return Saying{.fix = is_wrong ? str("No repair makes it pass. Write ", op ? op->name : "that part", " in other ops")
                                  : "No repair makes it pass. Raise the budget, or require a metric in its place"};
  }
  // Of several ops that became one, the one that is named may be innocent.
  const bool is_fused = has_hint(report, Rule::kFusedSourceOps);
  const std::string let =
      op && !follows_other_fix && !is_fused ? str("Write ", op->name, " in other ops, or let") : str(lead);
  if (has_hint(report, Rule::kModelAtFault)) {
    return Saying{.fix = let + " milrun convert the app's models",
                  .code = str("models = milrun.convert_app(run, submodules, data", require, ").models")};
  }
  return Saying{.fix = is_wrong ? let + " milrun rewrite what coremltools converts wrongly"
                                : "Let milrun find the ops to keep at fp32",
                .code = str("mlmodel = milrun.convert(module, example", is_wrong ? "" : require, ").model")};
}

}  // namespace

bool has_hint(const Report& report, Rule rule) {
  return std::ranges::count(report.diagnosis.hints, rule, &Finding::rule) > 0;
}

Rule rule_at_fault(const Report& report) {
  const Finding& summary = report.summary;
  return summary.rule == Rule::kStrict && !summary.causes.empty() ? summary.causes[0].rule : summary.rule;
}

Saying verdict_saying(const Report& report) {
  const Measures& measures = report.measures;
  const bool is_pass = report.verdict == Verdict::kPass;
  Saying said = say(report.summary);
  if (is_pass && !measures.requirements.empty()) said.what = describe_requirements(measures);
  if (!measures.data || measures.samples == 0) return said;
  said.what = str("on ",
                  report.is_of_one_sample && !is_pass
                      ? str("'", measures.data->decisive, "'")
                      : str(measures.is_partial ? "the first " : "", counted(measures.samples, "sample")),
                  ", ", said.what);
  return said;
}

Names reasons_for(const Report& report) {
  std::vector<Finding> findings = report.diagnosis.hints;
  if (report.verdict == Verdict::kPass)
    std::erase_if(findings, [](const Finding& hint) { return hint.rule == Rule::kPreprocessingTrusted; });
  if (report.diagnosis.mistake) findings.insert(findings.begin(), *report.diagnosis.mistake);
  Names reasons{verdict_saying(report).why};
  for (const Finding& finding : findings) {
    const Saying said = say(finding);
    reasons.push_back(Saying{said.what, said.why}.whole());
  }
  std::erase(reasons, "");
  return reasons;
}

std::vector<Saying> fixes_for(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::vector<Saying> fixes;
  const auto add = [&](const Finding& finding) {
    if (const Saying said = say(finding); !said.fix.empty()) fixes.push_back({.fix = said.fix, .code = said.code});
  };
  if (diagnosis.fp32_fix) fixes.push_back(keep_at_fp32(*diagnosis.fp32_fix));
  if (report.verdict == Verdict::kPass) return fixes;

  if (diagnosis.mistake) add(*diagnosis.mistake);
  add(report.summary);
  for (const Finding& hint : diagnosis.hints) {
    // The ops at fp32 include the one that this would spare.
    if (hint.rule != Rule::kInfiniteConstant || !diagnosis.fp32_fix) add(hint);
  }
  if (const std::optional<Saying> search = search_for(report, !fixes.empty())) fixes.push_back(*search);
  const std::string_view usual = text_of(rule_at_fault(report)).fix;
  if (fixes.empty() && !usual.empty()) fixes.push_back({.fix = without_backticks(usual)});
  return fixes;
}

Names not_covered(const Report& report) {
  if (report.verdict != Verdict::kPass) return {};
  Names gaps;
  if (report.source.empty()) gaps.emplace_back("a source");
  for (const Finding& hint : report.diagnosis.hints) {
    if (hint.rule == Rule::kPreprocessingTrusted)
      gaps.push_back(str("the scale and bias of '", hint.get<std::string>("input"), "' (taken on trust)"));
  }
  if (report.constants && !report.constants->without_original.empty() && !report.source.empty()) {
    gaps.push_back(
        str("faults within the rounding of ", counted(std::ssize(report.constants->without_original), "constant")));
  }
  gaps.emplace_back(report.are_inputs_drawn        ? "real inputs"
                    : report.measures.samples == 1 ? "inputs unlike this one sample"
                                                   : "inputs unlike these samples");
  gaps.emplace_back("an Apple device");
  return gaps;
}

std::string describe_device(const DeviceNeeds& device) {
  if (!device.engine_share) return device.systems;
  const std::string engine = str(device.systems, ". The Neural Engine can do ", share_words(*device.engine_share),
                                 device.splits > 0 ? "" : " of the work");
  if (device.splits == 0) return engine + (device.is_partly_unknown ? ", and perhaps more" : "");
  return str(engine, ", split by ", counted(device.splits, "op"), ": ", first_few(device.splitting_types, 2));
}

std::string describe_example(const Report& report) {
  const auto output = std::ranges::find(report.outputs, false, &OutputReport::ok);
  if (output == report.outputs.end() || output->compared == 0 || output->histogram.empty() ||
      report.summary.rule == Rule::kRequirementMissed)
    return {};
  const auto digits = [](double value, int count) {
    return std::isnan(value) ? "NaN" : str(std::setprecision(count), value);
  };
  const double value = output->worst_value;
  const double expected = output->worst_expected;
  const bool is_whole = value == std::round(value) && expected == std::round(expected);
  const int count = is_whole || digits(value, 4) == digits(expected, 4) ? 10 : 4;
  return str("'", output->name, "'", output->worst_index, " is ", digits(value, count), ", and should be ",
             digits(expected, count), "; ", output->differing, " of ", counted(output->compared, "element"),
             output->differing == 1 ? " differs" : " differ");
}

}  // namespace milrun::golden
