#pragma once

#include <vector>

#include "kernels/sampling.h"
#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/image.h"

namespace milrun::tuned {

// Resizes floats one axis at a time, from the last. Like the reference it reads no element whose weight is zero. No
// size may be 0.
class Resize {
 public:
  Resize(const ResizeGeometry& geometry, Layout layout, DType dtype);

  int64_t scratch_bytes() const { return 2 * between_bytes_; }
  void operator()(const void* x, void* y, void* scratch, const Epilogue& epilogue) const;

  // A result lies `fraction` of the way from x[below] to the next element.
  struct Sample {
    int64_t below;
    double fraction;
  };
  // From [outer, length, inner] to [outer, samples, inner].
  struct Pass {
    int64_t outer;
    int64_t length;
    int64_t inner;
    std::vector<Sample> samples;
  };

 private:
  DType dtype_;
  std::vector<Pass> passes_;
  int64_t between_bytes_ = 0;
};

}  // namespace milrun::tuned
