#pragma once

#include "golden/verdict/judge.h"

namespace milrun::golden {

// `judge`, which also holds each image's scale, bias and colour order to the source's own preprocessing, where that is
// given. A pass names those that it took on trust.
Judgement judge_with_preprocessing(Experiment& experiment, const Sample& sample, const JudgeOptions& options);

}  // namespace milrun::golden
