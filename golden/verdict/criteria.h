#pragma once

#include <optional>

#include "golden/verdict/policy.h"

namespace milrun::golden {

// As in `torch.testing.assert_close`: |value - expected| <= atol + rtol * |expected|.
struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

// What the user asks of a model.
struct Criteria {
  double budget = policy::kDefaultBudget;  // The error allowed, as a share of an element's scale.
  std::optional<Tolerance> tolerance;      // Replaces the automatic verdict.
};

}  // namespace milrun::golden
