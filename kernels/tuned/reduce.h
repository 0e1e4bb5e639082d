#pragma once

#include <cstdint>

#include "kernels/tuned/elementwise.h"

namespace milrun::tuned {

// Sums are taken at fp64. An extreme is NaN if any element is.
enum class Reduction : uint8_t { kSum, kMean, kSumOfMagnitudes, kSumOfSquares, kEuclideanNorm, kMaximum, kMinimum };

// Reduces floats [outer, length, inner] to [outer, inner]. No size may be 0.
struct ReductionSizes {
  int64_t outer;
  int64_t length;
  int64_t inner;
};
void reduce(Reduction reduction, DType dtype, const ReductionSizes& sizes, const void* x, void* y);

}  // namespace milrun::tuned
