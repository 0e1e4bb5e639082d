#pragma once

#include <exception>

#include "golden/verdict/trials.h"

namespace milrun::golden {

struct DataOptions {
  Fit fit = Fit::kCrop;
  bool only_measures = false;  // No sample is judged in full, so there is no verdict.
  // Called before each sample, and after the last, with the number that were read.
  std::function<void(int64_t)> on_sample;
  // Whether an exception is the user's wish to stop. The trials then end with what they have, marked partial.
  std::function<bool(const std::exception_ptr&)> is_interrupt;
};

// Gives every sample one run of each side. The worst, a few at random, `also` unless it is empty, and any that may be
// over the budget are judged in full.
Trials judge_data(Experiment& experiment, DataSet& data, const Steps& also, const JudgeOptions& judging,
                  const MetricOptions& metrics, const DataOptions& options);

Finding missed_requirement(const Outcome& outcome);
std::vector<Finding> unreadable_warning(const DataSummary& data);

}  // namespace milrun::golden
