#include "base/caller.h"
#include "golden/report/quoting.h"
#include "golden/report/rule_text.h"
#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

std::string tolerance_words(const Words& f) { return str("atol ", f.number("atol"), " + rtol ", f.number("rtol")); }

std::string excess_words(const Words& f) {
  const std::string some =
      str(f.output(), " has ", f.count("differing"), " of ", counted(f.count("compared"), "element"));
  if (f.finding.has("atol")) return str(some, " outside ", tolerance_words(f));
  if (!f.is("is_finite")) return str(f.output(), " has an infinity or NaN out of place");
  if (f.is("is_discrete")) return str(some, " changed");
  return str(f.output(), " is off by ", f.share("error"), " of its scale, over the budget of ", f.share("budget"));
}

std::string margin_words(const Words& f) {
  const int64_t ties = f.count("ties");
  std::string words =
      f.is("has_budget") ? str("the error is ", f.share("error"), " of the scale, with a budget of ", f.share("budget"))
                         : "the requirements are met";
  if (f.is("is_approximate")) words += ". That includes what one scale for all colours costs";
  if (ties > 0)
    words += str(". ", counted(ties, "element"), ties == 1 ? " differs" : " differ", " only through near ties, from ",
                 f["tie_type"], " '", f["tie_op"], "' on");
  if (f.is("by_source_rounding"))
    words += ". What is over the budget is the source's own rounding: its run at fp64 differs as much";
  return words;
}

std::string same_function_sentence(const Words& f) {
  const std::string power =
      f.number("smallest_fault") > 0 ? str("; a fault of ", f.share("smallest_fault"), " would have shown") : "";
  return str("the same function (", f.is("is_upper_bound") ? "at most " : "", f.measure("noise_ratio"),
             " times the rounding noise; the limit is ", policy::kNoiseLimit, power, "), and ", margin_words(f));
}

std::string preprocessing_sentence(const Words& f) {
  const std::string has =
      str("image '", f["input"], "' has ", f.finding.has("scale") ? f.image_type("") : "a scale and bias");
  if (!f.finding.has("right_scale"))
    return str(has, ", but the source's preprocessing mixes colours, which no ImageType can. Do that in the model");
  return str(
      has, ", which is not the source's preprocessing. Convert with\nct.ImageType(name=", quote_for_python(f["input"]),
      ", shape=(", join(f.finding.get<Shape>("shape")), "), ", f.image_type("right_", true), ")");
}

std::string coarse_preprocessing_sentence(const Words& f) {
  return str(
      "the ImageType of '", f["input"],
      "' is near the source's preprocessing, but the difference puts the outputs off by ", f.share("error"),
      ", over the budget of ", f.share("budget"),
      ".\nIt has one scale for all colours. Give each its own, with\nct.ImageType(name=", quote_for_python(f["input"]),
      ", shape=(", join(f.finding.get<Shape>("shape")), "), ", f.image_type("right_"), ")");
}

std::string lost_precision_sentence(const Words& f) {
  if (!f.is("has_source")) return str(excess_words(f), " by rounding");
  if (f.is("is_certain")) return str(excess_words(f), "; the function is right, but rounding spoils it");
  return str(excess_words(f),
             "; rounding could explain that, but its noise is so large that milrun cannot tell whether ",
             "it hides a fault. A conversion at fp32 would show");
}

std::string compression_sentence(const Words& f) {
  const std::string_view what = f.is("activations") ? "the quantization" : "the compressed weights";
  if (f.is("is_certain")) return str(excess_words(f), "; ", what, f.is("activations") ? " explains it" : " explain it");
  return str(excess_words(f), "; ", what,
             " could explain it, but milrun cannot undo enough to rule out a fault. Judge the uncompressed model too");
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
  if (f["because"] == "all_nan")
    return "nothing was compared: every output is NaN on both sides. Look for NaN among the inputs and weights";
  return str("nothing was compared: ",
             f["because"] == "no_source_output" ? "the source gives no output" : "the model has no deterministic op");
}

constexpr RuleText kSummaryTexts[] = {
    {Rule::kSameFunction, "same_function", "Pass: the same function as the source, within the budget", "",
     same_function_sentence},
    {Rule::kWithinTolerance, "within_tolerance", "Pass: every element is within the tolerance that was given", "",
     [](const Words& f) { return str(counted(f.count("compared"), "element"), " within ", tolerance_words(f)); }},
    {Rule::kSurvivesPrecision, "survives_precision", "Pass of an audit: within the budget of its own run at fp64", "",
     [](const Words& f) { return str("it survives its precision: against fp64, ", margin_words(f)); }},
    {Rule::kAccepted, "accepted", "Pass: all that was found is ignored", "",
     [](const Words&) { return str("nothing was found that fails, or is not ignored"); }},
    {Rule::kKernelsAgree, "kernels_agree", "Pass: milrun's kernels agree with libtorch", "",
     [](const Words& f) { return str("milrun's ", f["kernels"], " kernels agree with libtorch on every op"); }},
    {Rule::kSameResult, "same_result", "Pass: an app gives the same results with its models, and each of those passes",
     "", [](const Words&) { return str("the app gives the same results, and each model is right on its calls"); }},
    {Rule::kResultDiffers, "result_differs", "`precision`: an app gives another result with its models",
     "Keep the model at fault at fp32, or `require` a metric of the result",
     [](const Words& f) { return str("the app's result differs: ", f["message"]); }},
    {Rule::kCannotRunAtShape, "cannot_run_at_shape",
     "`shape`: an op refuses its arguments at an input shape that the model allows",
     "Compute the size from the input, or allow fewer shapes",
     [](const Words& f) {
       return str("the model cannot run at a shape that it allows",
                  f.is("source_takes_it") ? " and the source takes" : "", ": ", f["message"]);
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
     "Keep the cure's ops at fp32, or raise the budget", lost_precision_sentence},
    {Rule::kRoundedInput, "rounded_input", "`precision`: over the budget only because an input is rounded to fp16",
     "Convert with that input at fp32",
     [](const Words& f) {
       return str(excess_words(f), ", only because fp16 rounds the input ", in_quotes(f.finding.get<Names>("inputs")));
     }},
    {Rule::kCompressionLoss, "compression_loss", "`compression`: over the budget through compression",
     "Compress less, or raise the budget", compression_sentence},
    {Rule::kKernelFault, "kernel_fault", "`kernel`: one of milrun's kernels disagrees with libtorch",
     "Report it to milrun",
     [](const Words& f) {
       return str("milrun's own ", f["kernels"], " kernel for ", f["type"],
                  " disagrees with libtorch on the same arguments. This is a bug in milrun, not in the model");
     }},
    {Rule::kWrongPreprocessing, "wrong_preprocessing",
     "`preprocessing`: an image's scale, bias or colour order is not the source's",
     "Convert with the `ImageType` that is printed", preprocessing_sentence},
    {Rule::kCoarsePreprocessing, "coarse_preprocessing",
     "`preprocessing`: one scale for all colours costs more than the budget",
     "Convert with the `ImageType` that is printed", coarse_preprocessing_sentence},
    {Rule::kDarkImage, "dark_image", "`preprocessing`: an 8-bit image output lies in 0..1",
     "Multiply it by 255 in the model",
     [](const Words& f) {
       return str("image '", f["output"], "' ", f.origin("goes", "comes"),
                  ", which is black in 8 bits. Scale it to 0..255 in the model");
     }},
    {Rule::kStrict, "strict", "`warning`: a pass that has warnings, with `--strict`", "See each warning",
     [](const Words& f) {
       return str("it passes with ", counted(f.count("warnings"), "warning"), ", which ", option_name("strict"),
                  " forbids: ", f.cause());
     }},
    {Rule::kRequirementMissed, "requirement_missed",
     "A metric misses its `--require`. The kind is `compression` or `precision`", "See the costs or the cure",
     [](const Words& f) {
       return str(f["metric"], " of '", f["output"], "' is ", metric_value(f.number("value")), ", and must be at ",
                  f.is("is_ceiling") ? "most " : "least ", precise(f.number("limit")));
     }},
    {Rule::kTooLarge, "too_large", "`compression`: `compress` cannot get below `max_bytes`",
     "Allow more, or use a smaller model",
     [](const Words& f) {
       return str("the smallest model that compress can make has ", f["bytes"], " bytes, and max_bytes is ",
                  f["max_bytes"]);
     }},
    {Rule::kNoSampleRead, "no_sample_read", "Error: the data has no sample that can be judged", "Give other data",
     [](const Words&) { return str("the data has no sample that could be judged"); }},
    {Rule::kUnreadableSamples, "unreadable_samples",
     "Error: some samples cannot be read, or the model or the source does not take them", "Mend or remove them",
     [](const Words& f) {
       if (!f.finding.has("samples")) return f["message"];
       const auto& names = f.finding.get<Names>("samples");
       return str(counted(f.count("count"), "sample"), " could not be judged: ", in_quotes(names), ".\n'", names[0],
                  "': ", f["message"]);
     }},
    {Rule::kDataEndedEarly, "data_ended_early", "Error: the data stopped before its end",
     "Mend the loader, or give a list of what it can read",
     [](const Words& f) { return str("the data ended early: ", f["message"]); }},
    {Rule::kRequirementNotEvaluated, "requirement_not_evaluated", "Error: no sample gave a value for a requirement",
     "Name the output, or require another metric",
     [](const Words& f) {
       const auto& measured = f.finding.get<Names>("measured");
       return str(
           "the requirement on ", f["metric"],
           f["output"].empty() ? " applies to no output, or it is not clear to which; name one"
                               : str(" of '", f["output"], "' got no value"),
           ". These were measured: ", measured.empty() ? "none, as no output has a finite float" : join(measured));
     }},
    {Rule::kCannotTell, "cannot_tell",
     "Error: the model is far from its source even at fp64, and noise could hide a fault",
     "Judge a conversion at fp32, or a compressed model against its dense one",
     [](const Words& f) {
       return str(
           f.finding.has("output") ? f.output() : "an output",
           " is far from the source's even at fp64, and the noise is so large that milrun cannot tell whether it hides "
           "a fault.\n",
           "Judge a conversion at fp32 instead or, if this model is compressed, give the dense one as its source");
     }},
    {Rule::kNoPixels, "no_pixels", "Error: an array for an 8-bit image cannot be pixels",
     "Give the picture itself, and the `ImageType` a scale and bias",
     [](const Words& f) {
       return str("image '", f["input"], "' was given values ", f.range(),
                  ", but a device gives it pixels from 0 to 255. Give the pictures themselves, before any transform.\n",
                  "If the source needs such values, the ImageType must make them with its scale and bias");
     }},
    {Rule::kNoValueCompared, "no_value_compared", "Error: an output is all random, or all outputs are empty",
     "Make the random values inputs of the model, or give other inputs",
     [](const Words& f) {
       if (!f.finding.has("output"))
         return str("the shapes agree, but no value could be compared. Give inputs that lead to some");
       return str("no value of ", f.output(),
                  " could be compared, as all are random. Give the model the random values as inputs");
     }},
    {Rule::kOnlyMeasured, "only_measured", "Error, within a search: nothing fails, but the samples were only measured",
     "", [](const Words&) { return str("the samples were only measured"); }},
    {Rule::kInterrupted, "interrupted", "Error: Ctrl-C ended a run over data, and nothing had failed so far",
     "Run it to the end", [](const Words&) { return str("it was interrupted, so this report is partial"); }},
    {Rule::kRefused, "refused", "Error: a bad file, an ill-typed program, a wrong input or an op that cannot run",
     "See the message", [](const Words& f) { return f["message"]; }},
    {Rule::kNotConverted, "not_converted", "Error: `convert` could not capture, lower or convert the module",
     "Write that line in other ops",
     [](const Words& f) {
       return str("it does not convert. ", f["stage"], " stops", f["source_op"].empty() ? "" : " on " + f["source_op"],
                  f["module"].empty() ? "" : " in module " + f["module"], f.place(), ": ", f["message"]);
     }},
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
