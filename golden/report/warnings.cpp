#include "base/caller.h"
#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

std::string left_out_words(const Words& f) {
  return str("left out ", f.count("left_out"), " of ", counted(f.count("elements"), "element"), " of ", f.output());
}

Saying hidden_overflow_saying(const Words& f) {
  const auto& ops = f.finding.get<Names>("ops");
  return {str("an infinity or NaN that fp64 does not have arises here",
              ops.size() > 1 ? str(" and at ", in_quotes({ops.begin() + 1, ops.end()})) : ""),
          "it does little harm on these inputs, and may do more on others"};
}

Saying sum_near_limit_saying(const Words& f) {
  Names others = f.finding.get<Names>("ops");
  std::erase(others, f.finding.op);
  const bool overflows = f.number("peak") >= f.number("limit");
  return {str("a sum in this ", f["type"], " reaches ", f.measure("peak")),
          str("on the Neural Engine a sum of products ends at ", f.measure("limit"), ", even on its way, so ",
              overflows ? "it would give inf" : "a larger input would give inf",
              others.empty() ? "" : str(". Also near that: ", in_quotes(others)))};
}

Saying small_difference_saying(const Words& f) {
  const std::string in_module = f.finding.has("module") && !f["module"].empty() ? " in module " + f["module"] : "";
  const std::string cause = f.cause().whole();
  return {str(f.output(), " is off by ", f.share("error"), " at any precision",
              f.finding.has("source_op") ? str(", from ", f["source_op"], in_module, f.place(), " on") : ""),
          str(cause, cause.empty() ? "" : "; ", "rounding moves it further on these inputs, and may not on others")};
}

constexpr std::string_view kProvesLittle = "A wrong model would pass too";
constexpr std::string_view kFewerTried = "Fewer inputs were tried than usual";

constexpr RuleText kWarningTexts[] = {
    {Rule::kOneSample, "one_sample", "A compressed model passed on a single sample",
     "Compression harms some inputs far more than others", "An int4 model, judged on its example", "Give `--data`",
     [](const Words&) -> Saying {
       return {"one sample says little of a compressed model", "", str("Give a few dozen with ", option_name("data"))};
     }},
    {Rule::kSmallDifference, "small_difference",
     "It is not the source's function, but differs by less than its precision's rounding on every input that was tried",
     "Other inputs may make the difference large", "The tanh form of gelu in the place of the exact one",
     "See whether the op that is named was meant to differ", small_difference_saying},
    {Rule::kHiddenOverflow, "hidden_overflow", "An infinity or NaN that fp64 does not have arose on the way",
     "Other inputs may carry it to an output", "An infinity that a sigmoid turns into 1",
     "Keep those ops at fp32, or scale their values down", hidden_overflow_saying},
    {Rule::kSumNearLimit, "sum_near_limit", "A sum in an fp16 product, or a part of one, reaches half of 32768",
     "At 32768 it becomes an infinity on the Neural Engine, though not on the CPU",
     "A layer whose outputs reach 20,000", "Scale its weight down, or keep it at fp32", sum_near_limit_saying},
    {Rule::kInputOverflows, "input_overflows", "A finite input is beyond fp16, and became an infinity",
     "An infinity easily leads to NaN", "A mask of -1e9", "For a mask, use -1e4",
     [](const Words& f) -> Saying {
       return {str("input '", f["input"], "' goes ", f.range()), "fp16 ends at 65504, so the model got inf",
               "For a mask, use -1e4"};
     }},
    {Rule::kTiesMatter, "ties_matter", "Near ties change floats, or many whole numbers",
     "Each device may choose otherwise", "Boxes sorted by nearly equal scores",
     "Keep the ops before the choice at fp32, if its order matters",
     [](const Words& f) -> Saying {
       return {str("near ties change ", f.count("ties"), " of ", counted(f.count("elements"), "element"), " of ",
                   f.output(), ", as they may on any device")};
     }},
    {Rule::kResultNearTie, "result_near_tie",
     "An app's own code chose otherwise among floats that were within the budget",
     "All that follows the choice differs", "Two tokens with nearly the same score",
     "`require` a metric of the result, if that matters",
     [](const Words& f) -> Saying {
       return {str("on ", f["item"], " a near tie changes the result, as it may on any device"), f["message"]};
     }},
    {Rule::kEmptyOutput, "empty_output", "An output has no element on any input that was tried", kProvesLittle,
     "A detector that finds nothing in random pixels", "Give inputs that lead to some",
     [](const Words& f) -> Saying {
       return {str("output '", f["output"], "' is empty",
                   f.finding.has("last_op") ? " on every input" : ", so none of its values was compared")};
     }},
    {Rule::kConstantOutput, "constant_output", "An output is one value throughout, on every input that was tried",
     kProvesLittle, "A ReLU of values that are all negative", "Give inputs that move it",
     [](const Words& f) -> Saying {
       return {str("output '", f["output"], "' is ", f.measure("value"),
                   " throughout, so a wrong model could give it too")};
     }},
    {Rule::kUnreadInput, "unread_input", "No output depends on an input", "The app's value has no effect",
     "`range(int(n))` in a traced module", "Look for a loop or branch that tracing froze",
     [](const Words& f) -> Saying {
       return {str("input '", f["input"], "' is never read"),
               "if the source uses it, tracing may have frozen its value"};
     }},
    {Rule::kScoresAreNoProbabilities, "scores_are_no_probabilities", "A classifier's scores lie outside 0..1",
     "Vision shows them as confidences", "Logits behind a `ClassifierConfig`", "End the model with a softmax",
     [](const Words& f) -> Saying {
       return {str("the scores in '", f["output"], "' ", f.origin("go", "come")), "apps show them as probabilities",
               "End the model with a softmax"};
     }},
    {Rule::kPreprocessingDiffers, "preprocessing_differs",
     "Beside the failure, an image's preprocessing is not the source's", "It will fail next",
     "A wrong op, and BGR for RGB", "Convert with the `ImageType` that is printed",
     [](const Words& f) { return f.cause(); }},
    {Rule::kDeviceMayDiffer, "device_may_differ", "The run met something that MIL leaves open",
     "milrun follows one reading, which ops.md gives, and a device may follow another", "An index that is out of range",
     "Avoid such values, or try the model on a device",
     [](const Words& f) -> Saying { return {str("a device may differ at this ", f["type"], ": ", f["what"])}; }},
    {Rule::kCornerBoxes, "corner_boxes", "The boxes that reach a non-maximum suppression look like pairs of corners",
     "Core ML would draw them far too large", "`(x1, y1, x2, y2)` from a YOLO head", "Give it centres and sizes",
     [](const Words&) -> Saying {
       return {"its boxes look like corners (x1, y1, x2, y2)",
               "Core ML reads a centre and a size (x, y, width, height), and would draw them far too large",
               "Convert them in the network"};
     }},
    {Rule::kRandomLeftOut, "random_left_out", "Some elements depend on random ops, and were not compared",
     "A fault there would go unseen", "`torch.randn_like` added to some channels",
     "Make the random values inputs of the model",
     [](const Words& f) -> Saying { return {str(left_out_words(f), ", which depend on random ops")}; }},
    {Rule::kTieLeftOut, "tie_left_out", "Some elements depend on the order of equal values, and were not compared",
     "Neither MIL nor PyTorch promises an order", "`topk` of a row with two zeros", "Use inputs without ties",
     [](const Words& f) -> Saying { return {str(left_out_words(f), ", which depend on the order of a tie")}; }},
    {Rule::kSourceRefusesDrawn, "source_refuses_drawn", "The source raises on one of the drawn samples", kFewerTried,
     "A module that refuses negative values", "Give real inputs",
     [](const Words& f) -> Saying { return {str("the source refuses ", f["inputs"], ", so they were not tried")}; }},
    {Rule::kOnlyTracedInputs, "only_traced_inputs", "The source raises on every drawn sample", kFewerTried,
     "Sizes that are passed as values", "Give real inputs",
     [](const Words&) -> Saying {
       return {"the source refuses all drawn inputs, so only those that it was traced with were tried"};
     }},
    {Rule::kFailsOnUnusualInputs, "fails_on_unusual_inputs",
     "Over the budget on drawn inputs of an unusual size, or wrong on drawn values where the given ones are right",
     "Only you know whether the app gives such inputs", "An overflow on values near 100", "Give real inputs",
     [](const Words& f) -> Saying {
       return {str("with ", f["inputs"], ", which the model may never meet, ", f.cause().what), f.cause().why};
     }},
    {Rule::kDiagnosisCutShort, "diagnosis_cut_short", "The verdict stands, but the search for its cause did not finish",
     "The report may lack a culprit or a fix", "Memory ran out while tracing the source",
     "Change what the message names",
     [](const Words& f) -> Saying { return {"the verdict stands, but a closer look failed", f.cause().whole()}; }},
    {Rule::kInputsNotSaved, "inputs_not_saved", "The drawn inputs that fail could not be written",
     "Only the seed repeats them", "A folder that is read-only", "Name another file with `--failing-inputs`",
     [](const Words& f) -> Saying { return {str("the failing inputs were not saved: ", f["message"])}; }},
};

}  // namespace

std::span<const RuleText> warning_texts() { return kWarningTexts; }

}  // namespace milrun::golden
