#include "kernels/reference/elementwise.h"

namespace milrun::ref {

void combine(In x, In y, double (*function)(double, double), Out result) {
  double* next = result.begin();
  for_each_index(result.shape(), [&](const Index& i) { *next++ = function(x.broadcast_at(i), y.broadcast_at(i)); });
}

void select(In condition, In a, In b, Out result) {
  for_each_index(result.shape(), [&](const Index& i) {
    result[i] = condition.broadcast_at(i) != 0 ? a.broadcast_at(i) : b.broadcast_at(i);
  });
}

void map_channels(In x, const std::function<double(double, int64_t)>& function, Out y) {
  for_each_index(x.shape(), [&](const Index& i) { y[i] = function(x[i], i[1]); });
}

}  // namespace milrun::ref
