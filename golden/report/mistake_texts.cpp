#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

Saying frozen_saying(const Words& f) {
  const auto& unread = f.finding.get<Names>("unread");
  return {str("tracing froze a loop, a branch or a size", f.place()),
          str("the model is right only for inputs like those that it was captured with",
              unread.empty() ? "" : str(", and never reads ", in_quotes(unread))),
          "Write that part in tensor ops such as torch.where, or let milrun.convert capture it"};
}

constexpr std::string_view kRightOnExample = "The model is right on the example, and wrong on other inputs";

constexpr RuleText kMistakeTexts[] = {
    {Rule::kTracedInTraining, "traced_in_training_mode",
     "Batch norm uses each input's statistics in place of those that it learned",
     "The answers are worse, and depend on the rest of the batch", "`torch.jit.trace(model, x)` with no `eval()`",
     "Call `eval()` before tracing",
     [](const Words& f) -> Saying {
       return {"the model was traced in training mode",
               str(f.finding.has("source_op") ? f["source_op"] : "batch norm", " uses each input's own statistics"),
               "Call eval() before tracing, and convert again", "module.eval()"};
     }},
    {Rule::kMisnamedInputs, "misnamed_inputs", "Inputs are named in another order than `forward` takes them",
     "An app that goes by the names swaps them", "`inputs=[mask, ids]` for `forward(ids, mask)`",
     "List them in the order of `forward`",
     [](const Words& f) -> Saying {
       return {str("the model's inputs are named ", f.quoted("inputs")),
               str("the converter goes by position, and gave them to forward's ", f.quoted("parameters")),
               "List the inputs of ct.convert in forward's order"};
     }},
    {Rule::kFrozenByTracing, "frozen_by_tracing",
     "Tracing or export made a constant of a loop's length, a branch or a size", kRightOnExample,
     "`if x.sum() > 0:` in a traced module", "Write that part in tensor ops, or use `milrun.convert`", frozen_saying},
    {Rule::kAssumedByExport, "assumed_by_export",
     "Export froze a branch or a size, so it assumed something that the declared shapes do not grant", kRightOnExample,
     "`if length > 16:`, with lengths from 1 to 512", "Declare only such shapes, or write that line in tensor ops",
     [](const Words& f) -> Saying {
       return {str("export froze a branch or a size", f.place()),
               str("it assumed that ", f["assumption"], ", but the model's inputs allow ", f["counterexample"]),
               "Declare only shapes for which that holds, or write it in tensor ops such as torch.where"};
     }},
    {Rule::kStateLeftOut, "state_left_out", "The source updates a buffer, and the model has no state",
     "The first prediction is right, and the later ones are not", "`self.total += x`, converted with no `states`",
     "Convert with `states`, or make it an input and an output",
     [](const Words& f) -> Saying {
       return {str("the source updates ", f.quoted("buffers"), " in each call, but the model has no state"),
               "it starts afresh each time", "Convert with states=[ct.StateType(...)], or let milrun find them",
               "mlmodel = milrun.convert(module, example, minimum_deployment_target=ct.target.iOS18).model"};
     }},
    {Rule::kStateStartsOtherwise, "state_starts_otherwise",
     "A buffer of the source does not start as zeros, as the model's state does",
     "The two differ from the first prediction on", "A cache that still holds the example from tracing",
     "Zero it after tracing, or make the model start from zeros",
     [](const Words& f) -> Saying {
       return {str("the model's state starts as zeros, but the source's buffer ", f.quoted("buffers"), " does not"), "",
               "Tracing leaves its example there, so zero it afterwards. If it is meant to start so, keep its "
               "difference from that as the state"};
     }},
};

}  // namespace

std::span<const RuleText> mistake_texts() { return kMistakeTexts; }

}  // namespace milrun::golden
