#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "golden/finding.h"
#include "golden/verdict/policy.h"

namespace milrun::golden {

// As in `torch.testing.assert_close`: |value - expected| <= atol + rtol * |expected|.
struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

// A limit on a metric over all samples.
struct Requirement {
  std::string output;  // Empty for every float output that the metric suits.
  std::string metric;
  double limit = 0;
  bool is_ceiling = false;

  bool operator==(const Requirement&) const = default;
};

// What the user asks of a model.
struct Criteria {
  double budget = policy::kDefaultBudget;  // The error allowed, as a share of an element's scale.
  std::optional<Tolerance> tolerance;      // Replaces the automatic verdict.
  std::vector<Requirement> requirements;
  std::vector<std::string> unbudgeted;  // The outputs whose budget those replace, in one sample.
  std::vector<Rule> ignored;            // The user knows of these, and accepts them.
  bool strict = false;                  // A warning fails.

  bool ignores(Rule rule) const { return std::ranges::count(ignored, rule) > 0; }
  bool has_budget_for(const std::string& output) const { return std::ranges::count(unbudgeted, output) == 0; }
};

}  // namespace milrun::golden
