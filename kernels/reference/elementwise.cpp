#include "kernels/reference/elementwise.h"

#include <xtensor/core/xvectorize.hpp>

#include "kernels/reference/views.h"

namespace milrun::ref {

void combine(In x, In y, double (*function)(double, double), Out result) {
  assign(result, xt::vectorize(function)(nd(x), nd(y)));
}

void select(In condition, In a, In b, Out result) {
  assign(result, xt::where(xt::not_equal(nd(condition), 0), nd(a), nd(b)));
}

void map_channels(In x, const std::function<double(double, int64_t)>& function, Out y) {
  const int64_t plane = x.shape().count(2, x.rank());
  for (int64_t i = 0, count = x.size(); i < count; ++i) y[i] = function(x[i], i / plane % x.size(1));
}

}  // namespace milrun::ref
