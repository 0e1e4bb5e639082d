#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

std::string left_out_words(const Words& f) {
  return str("left out ", f.count("left_out"), " of ", counted(f.count("elements"), "element"), " of ", f.output());
}

std::string hidden_overflow_sentence(const Words& f) {
  const auto& ops = f.finding.get<Names>("ops");
  return str("an infinity or NaN that fp64 does not have arises here",
             ops.size() > 1 ? str(" and at ", in_quotes({ops.begin() + 1, ops.end()})) : "",
             ". It does little harm on these inputs, and may do more on others");
}

std::string sum_near_limit_sentence(const Words& f) {
  Names others = f.finding.get<Names>("ops");
  std::erase(others, f.finding.op);
  const bool overflows = f.number("peak") >= f.number("limit");
  return str("a sum in this ", f["type"], " reaches ", f.measure("peak"),
             ". On the Neural Engine a sum of products ends at ", f.measure("limit"), ", even on its way, so ",
             overflows ? "it would give inf" : "a larger input would give inf",
             others.empty() ? "" : str(". Also near that: ", in_quotes(others)));
}

std::string small_difference_sentence(const Words& f) {
  const std::string in_module = f.finding.has("module") && !f["module"].empty() ? " in module " + f["module"] : "";
  return str(
      "even in exact arithmetic ", f.output(), " is off by ", f.share("error"),
      " of its scale. Rounding moves it further on these inputs, and may not on others",
      f.finding.has("source_op") ? str(". It parts from the source's ", f["source_op"], in_module, f.place()) : "",
      f.cause().empty() ? "" : ": " + f.cause());
}

constexpr RuleText kWarningTexts[] = {
    {Rule::kOneSample, "one_sample", "A compressed model passed on a single sample", "Give `--data`",
     [](const Words&) {
       return str("one sample says little of a compressed model. Give a few dozen with ", option_name("data"));
     }},
    {Rule::kSmallDifference, "small_difference",
     "It is not the source's function, but differs by less than its precision's rounding on every input that was tried",
     "See whether the op that is named was meant to differ", small_difference_sentence},
    {Rule::kHiddenOverflow, "hidden_overflow", "An infinity or NaN that fp64 does not have arose on the way",
     "Keep those ops at fp32, or scale their values down", hidden_overflow_sentence},
    {Rule::kSumNearLimit, "sum_near_limit",
     "A sum in an fp16 product, or a part of one, reaches half of 32768, where it becomes inf on the Neural Engine",
     "Scale its weight down, or keep it at fp32", sum_near_limit_sentence},
    {Rule::kInputOverflows, "input_overflows", "A finite input is beyond fp16, and became an infinity",
     "For a mask, use -1e4",
     [](const Words& f) {
       return str("input '", f["input"], "' goes ", f.range(),
                  ", and fp16 ends at 65504, so the model got inf. For a mask, use -1e4");
     }},
    {Rule::kTiesMatter, "ties_matter", "Near ties change floats, or many whole numbers",
     "Keep the ops before the decision at fp32, if its order matters",
     [](const Words& f) {
       return str("near ties change ", f.count("ties"), " of ", counted(f.count("elements"), "element"), " of ",
                  f.output(), ", as they may on any device");
     }},
    {Rule::kResultNearTie, "result_near_tie",
     "An app's own code chose otherwise among floats that were within the budget",
     "`require` a metric of the result, if that matters",
     [](const Words& f) {
       return str("on ", f["item"], " a near tie changes the result, as it may on any device: ", f["message"]);
     }},
    {Rule::kEmptyOutput, "empty_output", "An output has no element on any input that was tried",
     "Give inputs that lead to some",
     [](const Words& f) {
       return str("output '", f["output"], "' is empty",
                  f.finding.has("last_op") ? " on every input" : ", so none of its values was compared");
     }},
    {Rule::kConstantOutput, "constant_output", "An output is one value throughout, on every input that was tried",
     "Give inputs that move it",
     [](const Words& f) {
       return str("output '", f["output"], "' is ", f.measure("value"),
                  " throughout, so a wrong model could give it too");
     }},
    {Rule::kUnreadInput, "unread_input", "No output depends on an input",
     "Look for a loop or branch that tracing froze",
     [](const Words& f) {
       return str("input '", f["input"], "' is never read. If the source uses it, tracing may have frozen its value");
     }},
    {Rule::kScoresAreNoProbabilities, "scores_are_no_probabilities", "A classifier's scores lie outside 0..1",
     "End the model with a softmax",
     [](const Words& f) {
       return str("the scores in '", f["output"], "' ", f.origin("go", "come"),
                  ", but apps show them as probabilities. End the model with a softmax");
     }},
    {Rule::kPreprocessingDiffers, "preprocessing_differs",
     "Beside the failure, an image's preprocessing is not the source's", "Convert with the `ImageType` that is printed",
     [](const Words& f) { return str("besides, ", f.cause()); }},
    {Rule::kDeviceMayDiffer, "device_may_differ", "The run met something that MIL leaves open: see [ops.md](ops.md)",
     "Avoid such values, or try the model on a device",
     [](const Words& f) { return str("a device may differ at this ", f["type"], ": ", f["what"]); }},
    {Rule::kCornerBoxes, "corner_boxes", "The boxes that reach a non-maximum suppression look like pairs of corners",
     "Give it centres and sizes",
     [](const Words&) -> std::string {
       return "its boxes look like corners (x1, y1, x2, y2), but Core ML reads a centre and a size (x, y, width, "
              "height), and would draw them far too large. Convert them in the network";
     }},
    {Rule::kRandomLeftOut, "random_left_out", "Some elements depend on random ops, and were not compared",
     "Make the random values inputs of the model",
     [](const Words& f) { return str(left_out_words(f), ", which depend on random ops"); }},
    {Rule::kTieLeftOut, "tie_left_out", "Some elements depend on the order of equal values, and were not compared",
     "Use inputs without ties",
     [](const Words& f) { return str(left_out_words(f), ", which depend on the order of a tie"); }},
    {Rule::kSourceRefusesDrawn, "source_refuses_drawn", "The source raises on one of the drawn samples",
     "Give real inputs",
     [](const Words& f) { return str("the source refuses ", f["inputs"], ", so they were not tried"); }},
    {Rule::kOnlyTracedInputs, "only_traced_inputs", "The source raises on every drawn sample", "Give real inputs",
     [](const Words&) {
       return str("the source refuses all drawn inputs, so only those that it was traced with were tried");
     }},
    {Rule::kFailsOnUnusualInputs, "fails_on_unusual_inputs",
     "Over the budget on drawn inputs of an unusual scale, or wrong on drawn values where the given ones are right",
     "Give real inputs",
     [](const Words& f) { return str("with ", f["inputs"], ", which the model may never meet, ", f.cause()); }},
    {Rule::kDiagnosisCutShort, "diagnosis_cut_short", "The verdict stands, but the search for its cause did not finish",
     "See the message",
     [](const Words& f) { return str("the verdict stands, but a closer look failed: ", f.cause()); }},
    {Rule::kInputsNotSaved, "inputs_not_saved", "The drawn inputs that fail could not be written",
     "Name another file; the seed repeats them too",
     [](const Words& f) { return str("the failing inputs were not saved: ", f["message"]); }},
};

}  // namespace

std::span<const RuleText> warning_texts() { return kWarningTexts; }

}  // namespace milrun::golden
