#pragma once

#include "kernels/geometry.h"
#include "kernels/tuned/product.h"

namespace milrun::tuned {

// A 3x3 convolution at fp32 by Winograd's F(2x2, 3x3): 16 products for four results, in place of 36. Larger tiles would
// save more, but with this one a result depends on its own window alone, and small integers stay exact.
//
// Its rounding error goes with each element times every tap of the window, not just the one that the element meets.
// That is within a direct sum's bound as long as many terms of like size make up each result. Where the weight or x is
// too sparse for that, or anything is not finite, it declines.
class Winograd {
 public:
  // Whether it applies, and repays its transforms.
  static bool suits(const ConvGeometry& geometry);
  static bool suits_weight(const ConvGeometry& geometry, const void* weight, DType weight_dtype);

  // x has its channels last, with these strides for the batch, rows and columns, and margins for whole tiles.
  Winograd(const ConvGeometry& geometry, const Shape& x_strides, DType weight_dtype);

  int64_t packed_bytes() const { return kPositions * full_block_.packed_bytes(); }
  void pack(const void* weight, void* packed) const;

  // If it declines, y is left in any state.
  bool try_to_run(const float* x, const void* packed, const float* bias, float* y, const Epilogue& epilogue) const;

 private:
  static constexpr int64_t kPositions = 16;

  bool run_block(int64_t first, const float* x, const void* packed, const float* bias, float* y,
                 const Epilogue& epilogue) const;
  bool is_dense_or_zero(const float* tile) const;

  int64_t inputs_;
  int64_t outputs_;
  Shape output_;
  Shape tiles_;  // The batch, rows and columns.
  Shape x_strides_;
  DType weight_dtype_;
  int64_t block_tiles_;
  Product full_block_;
  Product last_block_;
};

}  // namespace milrun::tuned
