#pragma once

#include "golden/experiment/data_set.h"
#include "golden/verdict/judge.h"
#include "golden/verdict/metrics.h"

namespace milrun::golden {

struct WorstSample {
  std::string name;
  double error = 0;  // The largest, as a share of its scale; of whole numbers, the share that differ.
  Tensor picture;    // A thumbnail of its first image, if it has one.
};

// What only a data set has.
struct DataSummary {
  int64_t thorough = 0;  // The samples that were asked whether it is the same function.
  int64_t over_budget = 0;
  int64_t unreadable = 0;
  std::vector<std::pair<std::string, std::string>> problems;  // The first few of those, each with its cause.
  std::vector<WorstSample> worst;
  std::string decisive;  // The sample that the rest of the report describes.
  std::optional<Shard> shard;
};

// What was measured over all samples.
struct Measures {
  int64_t samples = 0;
  std::vector<OutputMetrics> metrics;
  std::vector<Outcome> requirements;
  std::optional<DataSummary> data;
  bool is_partial = false;  // An interrupt ended it.
};

// The verdict on all samples.
struct Trials {
  Judgement decisive;  // The first or worst failure; or else the worst pass, or the first with the most near ties.
  int count = 0;       // The samples that were judged in full.
  std::vector<Finding> warnings;  // Of all samples, once each.
  std::vector<Judgement> others;  // A few, on which a cure must hold too.
  Measures measures;
};

// Judges the one sample or, if `inputs` is empty, several that are drawn from the seed.
Trials judge_samples(Experiment& experiment, const Steps& inputs, const JudgeOptions& options,
                     const MetricOptions& metrics = {});

// Whether a failure is one of the function, and not a matter of degree.
bool is_fault(const Experiment& experiment, const Judgement& judgement);

}  // namespace milrun::golden
