#pragma once

#include <vector>

#include "runtime/ir/tensor.h"

namespace milrun::golden {

// A tensor in at most 8 KB, so that every value of a large model can be kept and compared. A small tensor is its own
// sketch. In a large one each element is added to, or subtracted from, one of about a thousand sums. That is linear, so
// a wrong element still shows, and noise can be measured on the sums as on elements.
struct Sketch {
  Sketch() = default;
  explicit Sketch(const Tensor& tensor);

  bool defined = false;  // False for what is not a tensor of numbers.
  Shape shape;
  std::vector<double> sums;
  double peak = 0;  // The largest finite magnitude.
  int64_t non_finite = 0;
  bool is_whole = true;    // Every finite element is an integer.
  bool is_uniform = true;  // All elements are equal, so it could stand for many things.
};

// The largest difference between two sketches, as a share of the largest magnitude in `reference`. Infinite if the
// tensors differ in size, or in what is not finite.
double relative_gap(const Sketch& sketch, const Sketch& reference);

}  // namespace milrun::golden
