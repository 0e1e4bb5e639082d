#include "base/caller.h"
#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

Saying nothing_compared_saying(const Words& f) {
  if (f["because"] == "all_nan")
    return {"nothing was compared: every output is NaN on both sides", "", "Look for NaN among the inputs and weights"};
  return {str("nothing was compared: ",
              f["because"] == "no_source_output" ? "the source gives no output" : "the model has no deterministic op")};
}

constexpr std::string_view kUnjudged = "Nothing is known of the model";
constexpr std::string_view kPartlyJudged = "A fault may be in what was not judged";

constexpr RuleText kErrorTexts[] = {
    {Rule::kNoSampleRead, "no_sample_read", "The data has no sample that can be judged", kUnjudged, "An empty list",
     "Give other data", [](const Words&) -> Saying { return {"the data has no sample that could be judged"}; }},
    {Rule::kUnreadableSamples, "unreadable_samples",
     "Some samples cannot be read, or the model or the source does not take them", kPartlyJudged,
     "A JPEG file that was cut short", "Replace or remove those samples",
     [](const Words& f) -> Saying {
       if (!f.finding.has("samples")) return {f["message"]};
       return {str(counted(f.count("count"), "sample"), " could not be judged: ", f.quoted("samples")),
               str("'", f.finding.get<Names>("samples")[0], "': ", f["message"])};
     }},
    {Rule::kDataEndedEarly, "data_ended_early", "The data stopped before its end", kPartlyJudged,
     "A generator that raises at its third item", "Fix the loader, or give a list of what it can read",
     [](const Words& f) -> Saying { return {str("the data ended early: ", f["message"])}; }},
    {Rule::kRequirementNotEvaluated, "requirement_not_evaluated", "No sample gave a value for a requirement",
     "Your limit was not checked", "`--require top1=0.98` of an output that is one number",
     "Name the output, or require another metric",
     [](const Words& f) -> Saying {
       const auto& measured = f.finding.get<Names>("measured");
       return {
           str("the requirement on ", f["metric"],
               f["output"].empty() ? " applies to no output, or it is not clear to which"
                                   : str(" of '", f["output"], "' got no value")),
           str("these were measured: ", measured.empty() ? "none, as no output has a finite float" : join(measured))};
     }},
    {Rule::kCannotTell, "cannot_tell", "The model is far from its source, and rounding that large could hide a fault",
     "It may be right or wrong", "A two-bit model against saved outputs, which show no weights",
     "Judge a conversion at fp32, or a compressed model against its dense one",
     [](const Words& f) -> Saying {
       return {str("milrun cannot tell whether ", f.finding.has("output") ? f.output() : "an output", " is right"),
               "it is far from the source's even at fp64, but the rounding of its weights could do as much",
               "Judge a conversion at fp32 or, if this model is compressed, give the dense one as its source"};
     }},
    {Rule::kNoPixels, "no_pixels", "An array for an 8-bit image cannot be pixels",
     "No device would give the model such values", "A normalized tensor from -2 to 2, for an `ImageType` input",
     "Give the picture itself, and the `ImageType` a scale and bias",
     [](const Words& f) -> Saying {
       return {str("image '", f["input"], "' was given values ", f.range()), "a device gives it pixels from 0 to 255",
               "Give the pictures themselves, before any transform. If the source needs such values, the ImageType "
               "must make them with its scale and bias"};
     }},
    {Rule::kNoValueCompared, "no_value_compared", "An output is all random, or all outputs are empty",
     "A wrong model would look the same", "A model that ends in `torch.multinomial`",
     "Make the random values inputs of the model, or give other inputs",
     [](const Words& f) -> Saying {
       if (!f.finding.has("output"))
         return {"the shapes agree, but no value could be compared", "", "Give inputs that lead to some"};
       return {str("no value of ", f.output(), " could be compared, as all are random"), "",
               "Give the model the random values as inputs"};
     }},
    {Rule::kOnlyMeasured, "only_measured", "Within a search: nothing fails, but the samples were only measured",
     "Only a full judgement can pass", "A model that `compress` tries on its way", "",
     [](const Words&) -> Saying { return {"the samples were only measured"}; }},
    {Rule::kInterrupted, "interrupted", "Ctrl-C ended a run over data, and nothing had failed so far", kPartlyJudged,
     "Ctrl-C after 40 photos of 100", "Run it to the end",
     [](const Words&) -> Saying { return {"it was interrupted, so this report is partial"}; }},
    {Rule::kRefused, "refused", "A bad file, an ill-typed program, a wrong input or an op that cannot run", kUnjudged,
     "An input of shape `[3, 8]` for a model that takes `[1, 8]`", "Change what the message names",
     [](const Words& f) -> Saying { return {f["message"]}; }},
    {Rule::kNotConverted, "not_converted", "`convert` could not capture, lower or convert the module",
     "There is no model", "`x.numpy()` in `forward`", "Write that line in other ops",
     [](const Words& f) -> Saying {
       return {"it does not convert",
               str(f["stage"], " stops", f["source_op"].empty() ? "" : " on " + f["source_op"],
                   f["module"].empty() ? "" : " in module " + f["module"], f.place(), ": ", f["message"])};
     }},
    {Rule::kLimitReached, "limit_reached", "milrun or the source ran out of memory, or met a limit", kUnjudged,
     "A tensor beyond `--max-tensor-size`", "Raise the limit that the message names, or use a smaller input",
     [](const Words& f) -> Saying { return {f.finding.has("message") ? f["message"] : "out of memory"}; }},
    {Rule::kSourceRefusesInputs, "source_refuses_inputs", "The source raises on the inputs", kUnjudged,
     "A token id beyond the vocabulary", "Give inputs that the source takes",
     [](const Words& f) -> Saying { return {"the source cannot run on these inputs", f["message"]}; }},
    {Rule::kSourceRefusesAllDrawn, "source_refuses_all_drawn",
     "The source raises on every drawn sample, and has no example of its own", kUnjudged,
     "A module that asserts that its input is sorted", "Give inputs",
     [](const Words& f) -> Saying {
       return {"no drawn inputs could be judged", f.cause().whole(), str("Give some with ", option_name("inputs"))};
     }},
    {Rule::kSourceNotRepeatable, "source_not_repeatable", "Two runs of the source differ",
     "There is no one result to compare with", "A trace with dropout in training mode", "Call `eval()` before tracing",
     [](const Words& f) -> Saying {
       return {str("the source gives other values for '", f["output"], "' each time it runs"),
               "the model has no random op, so the source may be in training mode"};
     }},
    {Rule::kNothingCompared, "nothing_compared", "There was no value to compare", kUnjudged,
     "A source that returns `None`", "Give a source and inputs that lead to some", nothing_compared_saying},
};

}  // namespace

std::span<const RuleText> error_texts() { return kErrorTexts; }

}  // namespace milrun::golden
