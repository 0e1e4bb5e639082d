#pragma once

#include <vector>

#include "base/dtype.h"
#include "kernels/movement.h"
#include "kernels/tuned/copy.h"

namespace milrun::tuned {

// Copies a view into the middle of a larger row-major tensor, and fills the margins.
class Pad {
 public:
  Pad(const StridedView& source, const Padding& padding, DType dtype);

  const Shape& padded_shape() const { return padded_shape_; }
  void operator()(const void* x, void* y) const;

 private:
  Shape padded_shape_;
  bool is_constant_;
  uint64_t value_ = 0;  // In the tensor's dtype.
  ViewCopy middle_;
  std::vector<ViewCopy> margins_;
};

}  // namespace milrun::tuned
