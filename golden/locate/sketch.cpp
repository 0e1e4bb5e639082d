#include "golden/locate/sketch.h"

#include <cmath>

#include "golden/verdict/compare.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {
namespace {

constexpr int64_t kSums = 1021;  // A prime, so that no sum follows one row or column.

}  // namespace

Sketch::Sketch(const Tensor& tensor) : defined(tensor.dtype() != kString), shape(tensor.shape()) {
  if (!defined) return;
  sums.resize(std::min(tensor.count(), kSums));
  static_cast<tuned::Survey&>(*this) = survey_of(tensor, sums);
  if (tensor.count() <= kSums && non_finite > 0) sums = tensor.to_vector();
}

double relative_gap(const Sketch& sketch, const Sketch& reference) {
  if (sketch.shape.count() != reference.shape.count() || sketch.non_finite != reference.non_finite) return INFINITY;
  double gap = 0;
  for (size_t i = 0; i < sketch.sums.size(); ++i) gap = std::max(gap, distance(sketch.sums[i], reference.sums[i]));
  return times_over(gap, largest_finite_magnitude(reference.sums));
}

}  // namespace milrun::golden
