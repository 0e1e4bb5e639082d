#include "kernels/tuned/pointwise_conv.h"

#include "kernels/tuned/scratch.h"

namespace milrun::tuned {

bool PointwiseConv::suits(const ConvGeometry& geometry, Layouts layouts) {
  const Window& window = geometry.window;
  return layouts.x == Layout::kChannelsFirst && layouts.y == Layout::kChannelsFirst && geometry.groups == 1 &&
         window.kernel.count() == 1 && window.strides.count() == 1 && window.input == window.output &&
         window.pad_before == Shape::filled(window.rank(), 0) && window.input.count() >= 64;
}

PointwiseConv::PointwiseConv(const ConvGeometry& geometry, DType dtype)
    : batch_(geometry.batch),
      image_bytes_(byte_size(dtype, geometry.in_channels * geometry.window.input.count())),
      result_count_(geometry.out_channels * geometry.window.input.count()),
      product_(matrix_product(dtype, geometry.out_channels, geometry.in_channels, geometry.window.input.count(), dtype,
                              /*transposed=*/false)) {}

void PointwiseConv::operator()(const void* x, const void* weight, const void* bias, void* y,
                               const Epilogue& epilogue) const {
  for (int64_t image = 0; image < batch_; ++image) {
    product_({.x = weight,
              .weights = {skip_bytes(x, image * image_bytes_)},
              .bias = bias,
              .y = y,
              .y_offset = image * result_count_,
              .epilogue = &epilogue,
              .bias_goes_by_row = true});
  }
}

}  // namespace milrun::tuned
