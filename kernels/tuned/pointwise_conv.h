#pragma once

#include "kernels/tuned/image.h"
#include "kernels/tuned/product.h"

namespace milrun::tuned {

// A 1x1 convolution with the channels first on both sides, as the product of the weight and each image. That spares the
// two transposes of `Conv`, and gives the same bits.
class PointwiseConv {
 public:
  static bool suits(const ConvGeometry& geometry, Layouts layouts);

  PointwiseConv(const ConvGeometry& geometry, DType dtype);

  // The bias may be null.
  void operator()(const void* x, const void* weight, const void* bias, void* y, const Epilogue& epilogue) const;

 private:
  int64_t batch_;
  int64_t image_bytes_;
  int64_t result_count_;  // For one image.
  Product product_;
};

}  // namespace milrun::tuned
