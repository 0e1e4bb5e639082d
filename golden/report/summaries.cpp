// The passes and the failures.
#include "base/caller.h"
#include "golden/report/quoting.h"
#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

std::string tolerance_words(const Words& f) { return str("atol ", f.number("atol"), " + rtol ", f.number("rtol")); }

std::string excess_words(const Words& f) {
  const std::string some =
      str(f.output(), " has ", f.count("differing"), " of ", counted(f.count("compared"), "element"));
  if (f.finding.has("atol")) return str(some, " outside ", tolerance_words(f));
  if (!f.is("is_finite")) return str(f.output(), " has an infinity or NaN out of place");
  if (f.is("is_discrete")) return str(some, " changed");
  return str(f.output(), " is off by ", f.share("error"), ", over the budget of ", f.share("budget"));
}

Saying margin_saying(const Words& f) {
  Names excuses;
  if (f.is("is_approximate")) excuses.emplace_back("that includes what one scale for all colours costs");
  if (const int64_t ties = f.count("ties"); ties > 0)
    excuses.push_back(str(counted(ties, "element"), ties == 1 ? " differs" : " differ",
                          " only through near ties, from ", f["tie_type"], " '", f["tie_op"], "' on"));
  if (f.is("by_source_rounding"))
    excuses.emplace_back("what is over the budget is the source's own rounding: its run at fp64 differs as much");
  const bool is_within = f.number("error") <= f.number("budget");
  return {f.is("has_budget") ? str("the largest error is ", f.share("error"), is_within ? ", within" : ", beside",
                                   " the budget of ", f.share("budget"))
                             : "the requirements are met",
          join(excuses, "; ")};
}

std::string right_image_type(const Words& f, bool with_one_scale) {
  return str("ct.ImageType(name=", quote_for_python(f["input"]), ", shape=(", join(f.finding.get<Shape>("shape")),
             "), ", f.image_type("right_", with_one_scale), ")");
}

Saying preprocessing_saying(const Words& f) {
  const std::string what = str("image '", f["input"], "' is not preprocessed as the source's is");
  const std::string has = f.finding.has("scale") ? "it has " + f.image_type("") : "it has a scale and bias";
  if (!f.finding.has("right_scale"))
    return {what, has + ", but the source's preprocessing mixes colours, which no ImageType can",
            "Do that in the model"};
  return {what, has, "Convert with this input", right_image_type(f, /*with_one_scale=*/true)};
}

Saying lost_precision_saying(const Words& f) {
  if (!f.is("has_source") || f.is("is_certain")) return {excess_words(f), "rounding is the cause"};
  return {excess_words(f), "rounding could be the cause, but milrun cannot tell whether it hides a fault",
          "Judge a conversion at fp32 too, which would show one"};
}

Saying compression_saying(const Words& f) {
  const std::string_view what = f.is("activations") ? "the quantization" : "the compression of the weights";
  if (f.is("is_certain")) return {excess_words(f), str(what, " is the cause")};
  return {excess_words(f), str(what, " could be the cause, but milrun cannot undo enough to rule out a fault"),
          "Judge the uncompressed model too"};
}

Saying output_shape_saying(const Words& f) {
  const auto& shape = f.finding.get<Shape>("shape");
  const auto& expected = f.finding.get<Shape>("expected");
  const std::string_view other = f.is("has_source") ? " in the source's" : " in its run at fp64";
  if (shape.rank() == 1 && expected.rank() == 1)
    return {str(f.output(), " has ", counted(shape[0], "element"), " against ", expected[0], other)};
  return {str(f.output(), " has shape ", shape, " against ", expected, other)};
}

constexpr std::string_view kMayShip = "The model can ship, as far as these inputs show";
constexpr std::string_view kConvertsWrongly =
    "Convert with `milrun.convert`, or write the op that is named in other ops";

constexpr RuleText kSummaryTexts[] = {
    {Rule::kSameFunction, "same_function", "Pass: it computes what the source does, within the budget or your limits",
     kMayShip, "An fp16 classifier whose scores are off by 0.1%", "", margin_saying},
    {Rule::kWithinTolerance, "within_tolerance", "Pass: every element is within the tolerance that you gave",
     "A fault within that tolerance goes unseen", "`--atol 1e-3 --rtol 1e-2`", "",
     [](const Words& f) -> Saying {
       return {str(counted(f.count("compared"), "element"), " within ", tolerance_words(f))};
     }},
    {Rule::kSurvivesPrecision, "survives_precision", "Pass of an audit: within the budget of its own run at fp64",
     "Rounding does it no harm. Whether it was converted rightly was not asked", "`milrun parity model.mlpackage`", "",
     [](const Words& f) -> Saying {
       const Saying margin = margin_saying(f);
       return {"against fp64, " + margin.what, margin.why};
     }},
    {Rule::kAccepted, "accepted", "Pass: all that was found is ignored", "The pass rests on your word",
     "A model of random outputs, with `--ignore no_value_compared`", "",
     [](const Words&) -> Saying { return {"nothing was found that fails, or is not ignored"}; }},
    {Rule::kKernelsAgree, "kernels_agree", "Pass: milrun's kernels agree with libtorch",
     "It says that milrun runs this model rightly, and nothing of the conversion",
     "`milrun parity model.mlpackage --ops`", "",
     [](const Words& f) -> Saying {
       return {str("milrun's ", f["kernels"], " kernels agree with libtorch on every op")};
     }},
    {Rule::kSameResult, "same_result", "Pass: an app gives the same results with its models, and each of those passes",
     kMayShip, "A transcriber that writes the same words", "",
     [](const Words&) -> Saying { return {"the app gives the same results, and each model is right"}; }},
    {Rule::kResultDiffers, "result_differs", "`precision`: an app gives another result with its models",
     "Errors that are small in each call can add up in a loop", "A picture that drifts over ten steps of a sampler",
     "Keep the model at fault at fp32, or `require` a metric of the result",
     [](const Words& f) -> Saying { return {"the app's result differs", f["message"]}; }},
    {Rule::kCannotRunAtShape, "cannot_run_at_shape",
     "`shape`: an op refuses its arguments at an input shape that the model allows",
     "An app that gives such an input gets an error", "`x.reshape(1, 16, 8)` behind a flexible length",
     "Compute that size from the input, or allow fewer shapes",
     [](const Words& f) -> Saying {
       // Further lines list the op's arguments.
       const std::string refusal = f["message"].substr(0, f["message"].find('\n'));
       return {"the model cannot run at a shape that it allows",
               str(f.is("source_takes_it") ? "the source takes that shape, but " : "", refusal)};
     }},
    {Rule::kOutputCount, "output_count", "`shape`: the model and the source have different numbers of outputs",
     "The app would miss a result, or read the wrong one", "A wrapper that returns only the logits was converted",
     "Compare with the module that was converted",
     [](const Words& f) -> Saying {
       return {
           str("the model has ", counted(f.count("count"), "output"), ", but the source has ", f.count("expected"))};
     }},
    {Rule::kOutputShape, "output_shape", "`shape`: an output has the wrong shape",
     "The app would read too few or too many elements", "`torch.linspace(0, n, steps=10)` gives 11 elements",
     kConvertsWrongly, output_shape_saying},
    {Rule::kWrongFunction, "wrong_function", "`logic`: an output is wrong, and neither rounding nor compression is why",
     "The model computes something else than its source, on every device", "`torch.add(a, b, alpha=2)` becomes `a + b`",
     kConvertsWrongly,
     [](const Words& f) -> Saying {
       return {str(f.output(), " is wrong, and not by rounding"),
               f.is("compressed") ? "compression does not explain it" : ""};
     }},
    {Rule::kOverflow, "overflow", "`overflow`: over the budget, with an infinity or NaN that fp64 does not have",
     "fp16 ends at 65504, and what follows an infinity is seldom of any use", "The square of 300 in an RMS norm",
     "Keep the ops that overflow at fp32, as `milrun.convert` does",
     [](const Words& f) -> Saying { return {excess_words(f), "an infinity or NaN arises on the way"}; }},
    {Rule::kLostPrecision, "lost_precision", "`precision`: over the budget through rounding",
     "The conversion is right, but fp16 has too few digits for it", "The position 2049, which fp16 rounds to 2048",
     "Keep the ops that lose it at fp32, as `milrun.convert` does, or raise the budget", lost_precision_saying},
    {Rule::kRoundedInput, "rounded_input", "`precision`: over the budget only because an input is rounded to fp16",
     "The model never sees the values that the app gives", "Token ids in an fp16 input",
     "Give that input `dtype=np.float32` in its `ct.TensorType`",
     [](const Words& f) -> Saying {
       return {excess_words(f), str("that is only because fp16 rounds the input ", f.quoted("inputs"))};
     }},
    {Rule::kCompressionLoss, "compression_loss", "`compression`: over the budget through compression",
     "The conversion is right, but the weights have too few bits", "Every weight of a small CNN at four bits",
     "Compress less, as `milrun.compress` does, or `require` a metric in place of the budget", compression_saying},
    {Rule::kKernelFault, "kernel_fault", "`kernel`: one of milrun's kernels disagrees with libtorch",
     "The verdict says nothing of the model", "A convolution that is wrong in its last row", "Report it to milrun",
     [](const Words& f) -> Saying {
       return {str("milrun's own ", f["kernels"], " kernel for ", f["type"], " disagrees with libtorch"),
               "this is a bug in milrun, not in the model"};
     }},
    {Rule::kWrongPreprocessing, "wrong_preprocessing",
     "`preprocessing`: an image's scale, bias or colour order is not the source's",
     "The model runs, and gives worse answers on every picture",
     "`scale=1 / 255` for a network that was trained on normalized pixels",
     "Convert with the `ImageType` that is printed", preprocessing_saying},
    {Rule::kCoarsePreprocessing, "coarse_preprocessing",
     "`preprocessing`: one scale for all colours costs more than the budget",
     "The source divides each colour by a deviation of its own", "0.226 in the place of 0.229, 0.224 and 0.225",
     "Convert with the `ImageType` that is printed",
     [](const Words& f) -> Saying {
       return {str("the outputs are off by ", f.share("error"), ", over the budget of ", f.share("budget")),
               str("image '", f["input"], "' has one scale for all colours, and the source has one for each"),
               "Convert with this input", right_image_type(f, /*with_one_scale=*/false)};
     }},
    {Rule::kDarkImage, "dark_image", "`preprocessing`: an 8-bit image output lies in 0..1",
     "Core ML rounds it to levels from 0 to 255, so the app shows black", "A generator that ends in a sigmoid",
     "Multiply it by 255 in the model",
     [](const Words& f) -> Saying {
       return {str("image '", f["output"], "' ", f.origin("goes", "comes"), ", which is black in 8 bits"), "",
               "Scale it to 0..255 in the model"};
     }},
    {Rule::kStrict, "strict", "`warning`: a pass that has warnings, with `--strict`",
     "The model was right on all that was tried, and may not be elsewhere", "A compressed model, judged on one sample",
     "Fix each warning, or ignore its rule",
     [](const Words& f) -> Saying {
       return {str("it has ", counted(f.count("warnings"), "warning"), ", which ", option_name("strict"), " forbids"),
               f.cause().whole()};
     }},
    {Rule::kRequirementMissed, "requirement_missed", "`compression` or `precision`: a metric misses your limit",
     "The model loses more than you allow", "`--require top1=0.98`, and 5 labels of 100 change",
     "Compress less, as `milrun.compress` does, or keep more ops at fp32",
     [](const Words& f) -> Saying {
       return {str(f["metric"], " of '", f["output"], "' is ", metric_value(f.number("value")), ", and must be at ",
                   f.is("is_ceiling") ? "most " : "least ", precise(f.number("limit")))};
     }},
    {Rule::kTooLarge, "too_large", "`compression`: `compress` cannot get below `max_bytes`", "No format is that small",
     "`max_bytes=1_000_000` for ten million weights", "Raise `max_bytes`, or use a smaller model",
     [](const Words& f) -> Saying {
       return {str("the smallest model that compress can make has ", f["bytes"], " bytes, and max_bytes is ",
                   f["max_bytes"])};
     }},
};

}  // namespace

std::span<const RuleText> summary_texts() { return kSummaryTexts; }

}  // namespace milrun::golden
