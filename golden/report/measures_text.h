#pragma once

#include <string>
#include <utility>
#include <vector>

#include "golden/locate/diagnosis.h"
#include "golden/verdict/decide.h"

// The words for what was measured over samples.
namespace milrun::golden {

// Of a data set of labels or tokens: `9 of 50 labels change`.
std::string describe_effect(const Measures& measures);
// Each required metric, at the output that comes nearest its limit.
std::string describe_requirements(const Measures& measures);
std::string describe_metrics(const OutputMetrics& output);
std::string describe_outcome(const Outcome& outcome);
std::string describe_samples(const Measures& measures);
std::string describe_costliest(const std::vector<Cost>& costs);
std::string describe_cost(const Cost& cost);

}  // namespace milrun::golden
