#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

std::string misnamed_sentence(const Words& f) {
  return str("the model's inputs are named ", in_quotes(f.finding.get<Names>("inputs")),
             ", but the converter goes by position, ", "and gave them to forward's ",
             in_quotes(f.finding.get<Names>("parameters")), ".\nList them in that order");
}

std::string frozen_sentence(const Words& f) {
  const auto& unread = f.finding.get<Names>("unread");
  return str("tracing froze a loop, a branch or a size", f.place(),
             ", so the model is right only for inputs like those that it was captured with",
             unread.empty() ? "" : str(", and never reads ", in_quotes(unread)),
             ".\nWrite that part in tensor ops such as torch.where, or let milrun.convert capture it");
}

constexpr RuleText kMistakeTexts[] = {
    {Rule::kTracedInTraining, "traced_in_training_mode",
     "Batch norm uses each input's statistics in place of those that it learned", "Call `eval()` before tracing",
     [](const Words& f) {
       return str("the model was traced in training mode, so ",
                  f.finding.has("source_op") ? f["source_op"] : "batch norm",
                  " uses each input's own statistics. Call eval() before tracing");
     }},
    {Rule::kMisnamedInputs, "misnamed_inputs", "Inputs are named in another order than `forward` takes them",
     "List them in the order of `forward`", misnamed_sentence},
    {Rule::kFrozenByTracing, "frozen_by_tracing",
     "Tracing or export made a constant of a loop's length, a branch or a size",
     "Write that part in tensor ops, or use `convert`", frozen_sentence},
    {Rule::kAssumedByExport, "assumed_by_export",
     "Export froze a branch or a size, so it assumed something that the declared shapes do not grant",
     "Declare only such shapes, or write that line in tensor ops",
     [](const Words& f) {
       return str("export froze a branch or a size", f.place(), ". It assumed that ", f["assumption"],
                  ", but the model's inputs allow ", f["counterexample"],
                  ".\nDeclare only shapes for which that holds, or write it in tensor ops such as torch.where");
     }},
    {Rule::kStateLeftOut, "state_left_out", "The source updates a buffer, and the model has no state",
     "Convert with `states`, or make it an input and an output",
     [](const Words& f) {
       return str("the source updates ", in_quotes(f.finding.get<Names>("buffers")),
                  " in each call, but the model has no state, and starts afresh each time.\nConvert with "
                  "states=[ct.StateType(...)]");
     }},
    {Rule::kStateStartsOtherwise, "state_starts_otherwise",
     "A buffer of the source does not start as zeros, as the model's state does",
     "Zero it after tracing, or make the model start from zeros",
     [](const Words& f) {
       return str("the model's state starts as zeros, but the source's buffer ",
                  in_quotes(f.finding.get<Names>("buffers")),
                  " does not.\nTracing leaves its example there, so zero it afterwards. If it is meant to start so, "
                  "keep its difference from that as the state");
     }},
};

}  // namespace

std::span<const RuleText> mistake_texts() { return kMistakeTexts; }

}  // namespace milrun::golden
