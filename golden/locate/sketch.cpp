#include "golden/locate/sketch.h"

#include <cmath>

#include "base/random.h"
#include "golden/verdict/compare.h"

namespace milrun::golden {
namespace {

constexpr int64_t kSums = 1021;  // A prime, so that no sum follows one row or column.

}  // namespace

Sketch::Sketch(const Tensor& tensor) : defined(tensor.dtype() != kString), shape(tensor.shape()) {
  if (!defined) return;
  const Tensor wide = tensor.as(kFp64);
  const std::span<const double> values = wide.values<double>();
  const bool is_small = tensor.count() <= kSums;
  sums.resize(std::min(tensor.count(), kSums));
  for (int64_t first = 0; first < std::ssize(values); first += kSums) {
    const double sign = first > 0 && scramble(first) % 2 == 0 ? -1 : 1;
    for (int64_t i = 0, count = std::min(kSums, std::ssize(values) - first); i < count; ++i) {
      const double value = values[first + i];
      is_uniform &= value == values[0];
      if (std::isfinite(value)) {
        sums[i] += sign * value;
        peak = std::max(peak, std::abs(value));
        is_whole = is_whole && value == std::trunc(value);
      } else {
        ++non_finite;
        if (is_small) sums[i] = value;
      }
    }
  }
}

double relative_gap(const Sketch& sketch, const Sketch& reference) {
  if (sketch.shape.count() != reference.shape.count() || sketch.non_finite != reference.non_finite) return INFINITY;
  double gap = 0;
  for (size_t i = 0; i < sketch.sums.size(); ++i) gap = std::max(gap, distance(sketch.sums[i], reference.sums[i]));
  return times_over(gap, largest_finite_magnitude(reference.sums));
}

}  // namespace milrun::golden
