#pragma once

#include "golden/verdict/judge.h"

namespace milrun::golden {

// The verdict on all samples.
struct Trials {
  Judgement decisive;             // The first failure, or else the first pass with the most near ties.
  int count = 0;                  // The samples that were judged.
  std::vector<Finding> warnings;  // Of all samples, once each.
};

// Judges the one sample or, if `inputs` is empty, several that are drawn from the seed.
Trials judge_samples(Experiment& experiment, const Steps& inputs, const JudgeOptions& options);

}  // namespace milrun::golden
