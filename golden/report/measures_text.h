#pragma once

#include <string>
#include <utility>
#include <vector>

#include "golden/locate/diagnosis.h"
#include "golden/verdict/decide.h"

// The words for what was measured over samples.
namespace milrun::golden {

// What suits the outputs: `on 50 samples, 9 of 50 labels change`.
std::string lead_words(const Measures& measures);
std::string describe_metrics(const OutputMetrics& output);
std::string describe_outcome(const Outcome& outcome);
std::string describe_samples(const Measures& measures);
std::string describe_cost(const Cost& cost);

}  // namespace milrun::golden
