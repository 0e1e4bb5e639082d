#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

std::string left_out_words(const Words& f) {
  return str("left out ", f.count("left_out"), " of ", counted(f.count("elements"), "element"), " of ", f.output());
}

constexpr RuleText kWarningTexts[] = {
    {Rule::kDeviceMayDiffer, "device_may_differ", "The run met something that MIL leaves open: see [ops.md](ops.md)",
     "Avoid such values, or try the model on a device",
     [](const Words& f) { return str("a device may differ at this ", f["type"], ": ", f["what"]); }},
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
    {Rule::kFailsOnUnusualInputs, "fails_on_unusual_inputs", "Over the budget on drawn inputs of an unusual scale",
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
