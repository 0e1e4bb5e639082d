#pragma once

#include "golden/verdict/judgement.h"

namespace milrun::golden {

struct JudgeOptions {
  Criteria criteria;
  ColourMaps colour_maps;  // An image that has none reaches the source through the model's own.
  MetricOptions metrics;
  Depth depth = Depth::kFull;
  // A program whose ops read more elements than this in a run gets only the runs that its verdict needs.
  int64_t frugal_above_elements = policy::kFrugalAboveElements;
  Features originals;  // The constants as the converter had them, if they were recorded.
  // If given, the reference program is kept here for the experiment's next sample.
  std::shared_ptr<Reference>* kept_reference = nullptr;
};

// Asks the two questions of docs/architecture.md. Without a source, the program's own run at fp64 stands in for one.
// Throws `SourceRefusal`, `Undecided`, or an `Error` for a program that cannot run.
Judgement judge(Experiment& experiment, const Sample& sample, const JudgeOptions& options);

}  // namespace milrun::golden
