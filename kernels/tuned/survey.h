#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace milrun::tuned {

// What one pass over some floats finds.
struct Survey {
  double peak = 0;  // The largest finite magnitude.
  int64_t non_finite = 0;
  bool is_whole = true;    // Every finite element is an integer.
  bool is_uniform = true;  // All elements are equal.
};

// `dtype` is fp32 or fp64. With `sums`, it also folds the finite elements: they are cut into rows as long as `sums`,
// which gets the sum of those rows, each with a sign that follows from its position.
Survey survey(const void* values, DType dtype, int64_t count, std::span<double> sums = {});

}  // namespace milrun::tuned
