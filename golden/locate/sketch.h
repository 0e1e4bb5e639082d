#pragma once

#include <vector>

#include "kernels/tuned/survey.h"
#include "runtime/ir/tensor.h"

namespace milrun::golden {

// A tensor in at most 8 KB, so that every value of a large model can be kept and compared. A small tensor is its own
// sketch. In a large one each element is added to, or subtracted from, one of about a thousand sums. That is linear, so
// a wrong element still shows, and noise can be measured on the sums as on elements.
struct Sketch : tuned::Survey {
  Sketch() = default;
  explicit Sketch(const Tensor& tensor);

  bool defined = false;  // False for what is not a tensor of numbers.
  Shape shape;
  std::vector<double> sums;
};

// The largest difference between two sketches, as a share of the largest magnitude in `reference`. Infinite if the
// tensors differ in size, or in what is not finite.
double relative_gap(const Sketch& sketch, const Sketch& reference);

}  // namespace milrun::golden
