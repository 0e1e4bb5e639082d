#include "base/caller.h"
#include "golden/report/rule_text.h"
#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

std::string tolerance_words(const Words& f) { return str("atol ", f.number("atol"), " + rtol ", f.number("rtol")); }

std::string margin_words(const Words& f) {
  return str("the error is ", f.share("error"), " of the largest magnitude, with a budget of ", f.share("budget"));
}

std::string drawn_words(const Words& f) {
  return f.finding.has("drawn_sets") ? str("; ", counted(f.count("drawn_sets"), "set"), " of drawn inputs") : "";
}

std::string excess_words(const Words& f) {
  const std::string some =
      str(f.output(), " has ", f.count("differing"), " of ", counted(f.count("compared"), "element"));
  if (f.finding.has("atol")) return str(some, " outside ", tolerance_words(f));
  if (!f.is("is_finite")) return str(f.output(), " has an infinity or NaN out of place");
  if (f.is("is_discrete")) return str(some, " changed");
  return str(f.output(), " is off by ", f.share("error"), " of its largest magnitude, over the budget of ",
             f.share("budget"));
}

std::string output_shape_sentence(const Words& f) {
  const auto& shape = f.finding.get<Shape>("shape");
  const auto& expected = f.finding.get<Shape>("expected");
  const std::string_view other = f.is("has_source") ? " in the source's" : " in its run at fp64";
  if (shape.rank() == 1 && expected.rank() == 1)
    return str(f.output(), " has ", counted(shape[0], "element"), " against ", expected[0], other);
  return str(f.output(), " has shape ", shape, " against ", expected, other);
}

std::string wrong_function_sentence(const Words& f) {
  constexpr double kLargestRatioShown = 1e5;
  return str(f.output(), " is wrong even in exact arithmetic",
             f.number("noise_ratio") < kLargestRatioShown
                 ? str(", by ", f.measure("noise_ratio"), " times its rounding noise")
                 : "",
             f.is("compressed") ? ", and by more than compression explains" : "");
}

std::string nothing_compared_sentence(const Words& f) {
  return str("nothing was compared: ",
             f["because"] == "no_source_output" ? "the source gives no output" : "the model has no deterministic op");
}

constexpr RuleText kSummaryTexts[] = {
    {Rule::kSameFunction, "same_function", "Pass: the same function as the source, within the budget", "",
     [](const Words& f) {
       return str("the same function (", f.is("is_upper_bound") ? "at most " : "", f.measure("noise_ratio"),
                  " times the rounding noise; the limit is ", policy::kNoiseLimit, "), and ", margin_words(f),
                  drawn_words(f));
     }},
    {Rule::kWithinTolerance, "within_tolerance", "Pass: every element is within the tolerance that was given", "",
     [](const Words& f) {
       return str(counted(f.count("compared"), "element"), " within ", tolerance_words(f), drawn_words(f));
     }},
    {Rule::kSurvivesPrecision, "survives_precision", "Pass of an audit: within the budget of its own run at fp64", "",
     [](const Words& f) { return str("it survives its precision: against fp64, ", margin_words(f), drawn_words(f)); }},
    {Rule::kOnlyShapesCompared, "only_shapes_compared", "Pass: the shapes agree, and every element is random",
     "Make the random values inputs of the model",
     [](const Words& f) {
       return str("the shapes agree; no value could be compared, as none is deterministic", drawn_words(f));
     }},
    {Rule::kKernelsAgree, "kernels_agree", "Pass: milrun's kernels agree with libtorch", "",
     [](const Words& f) { return str("milrun's ", f["kernels"], " kernels agree with libtorch on every op"); }},
    {Rule::kCannotRunAtShape, "cannot_run_at_shape",
     "`shape`: an op refuses its arguments at an input shape that the model allows",
     "Compute the size from the input, or allow fewer shapes",
     [](const Words& f) {
       return str("the model cannot run at a shape that it allows and the source takes: ", f["message"]);
     }},
    {Rule::kOutputCount, "output_count", "`shape`: the model and the source have different numbers of outputs",
     "Compare with the module that was converted",
     [](const Words& f) {
       return str("the model has ", counted(f.count("count"), "output"), ", but the source has ", f.count("expected"));
     }},
    {Rule::kOutputShape, "output_shape", "`shape`: an output has the wrong shape",
     "Write the culprit's source op in another way", output_shape_sentence},
    {Rule::kWrongFunction, "wrong_function", "`logic`: an output is wrong even in exact arithmetic",
     "Write the culprit's source op in another way", wrong_function_sentence},
    {Rule::kOverflow, "overflow", "`overflow`: over the budget, with an infinity or NaN that fp64 does not have",
     "Keep the cure's ops at fp32",
     [](const Words& f) { return str(excess_words(f), "; a value overflows at the declared precision"); }},
    {Rule::kLostPrecision, "lost_precision", "`precision`: over the budget through rounding",
     "Keep the cure's ops at fp32, or raise the budget",
     [](const Words& f) {
       return str(excess_words(f),
                  f.is("has_source") ? "; the function is right, but rounding spoils it" : " by rounding");
     }},
    {Rule::kCompressionLoss, "compression_loss", "`compression`: over the budget through compression",
     "Compress less, or raise the budget",
     [](const Words& f) { return str(excess_words(f), "; the compressed weights explain it"); }},
    {Rule::kKernelFault, "kernel_fault", "`kernel`: one of milrun's kernels disagrees with libtorch",
     "Report it to milrun",
     [](const Words& f) {
       return str("milrun's own ", f["kernels"], " kernel for ", f["type"],
                  " disagrees with libtorch on the same arguments. This is a bug in milrun, not in the model");
     }},
    {Rule::kRefused, "refused", "Error: a bad file, an ill-typed program, a wrong input or an op that cannot run",
     "See the message", [](const Words& f) { return f["message"]; }},
    {Rule::kLimitReached, "limit_reached", "Error: milrun or the source ran out of memory, or met a limit",
     "Raise the limit that the message names, or use a smaller input",
     [](const Words& f) { return f.finding.has("message") ? f["message"] : "out of memory"; }},
    {Rule::kSourceRefusesInputs, "source_refuses_inputs", "Error: the source raises on the inputs",
     "Give inputs that it takes",
     [](const Words& f) { return str("the source cannot run on these inputs: ", f["message"]); }},
    {Rule::kSourceRefusesAllDrawn, "source_refuses_all_drawn",
     "Error: the source raises on every drawn sample, and has no example of its own", "Give inputs",
     [](const Words& f) {
       return str("no drawn inputs could be judged; give some with ", option_name("inputs"), ". ", f.cause());
     }},
    {Rule::kSourceNotRepeatable, "source_not_repeatable", "Error: two runs of the source differ",
     "Call `eval()` before tracing",
     [](const Words& f) {
       return str("the source gives other values for '", f["output"],
                  "' each time it runs, and the model has no random op; is the source in training mode?");
     }},
    {Rule::kNothingCompared, "nothing_compared", "Error: there was no value to compare",
     "Give a source and inputs that lead to some", nothing_compared_sentence},
};

}  // namespace

std::span<const RuleText> summary_texts() { return kSummaryTexts; }

}  // namespace milrun::golden
