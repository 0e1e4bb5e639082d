#pragma once

#include "golden/locate/diagnosis.h"
#include "golden/verdict/judge.h"

// Mistakes in how a source was captured or described to the converter, which then converted them faithfully.
namespace milrun::golden {

// What the source shows of them by itself: a trace shares its module's mistakes. It must have run.
std::vector<Finding> capture_mistakes(Experiment& experiment, const Judgement& judgement);
// The buffers that the source writes to, and that do not start as zeros like the model's state.
Names filled_buffers(Experiment& experiment);

// If inputs are named after other parameters than those in their places.
std::optional<Finding> misnamed_inputs(const Function& function, const SourceClues& clues);

// For `logic` and `shape`: runs the source as it would have been captured with each mistake. True if one of them gives
// the program's outputs, so that no op is to blame. What is only likely becomes a hint.
bool find_mistake(Experiment& experiment, const Judgement& judgement, const ColourMaps& maps, Diagnosis& diagnosis);

}  // namespace milrun::golden
