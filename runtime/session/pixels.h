#pragma once

#include "runtime/ir/interface.h"
#include "runtime/ir/tensor.h"

namespace milrun {

// A program sees an image as a tensor [1, C, H, W] in its own colour order. Everyone else has pixels: [H, W] of grey,
// or [H, W, C] of grey, grey and alpha, RGB or RGBA.

constexpr int channel_count(ColorSpace space) { return space == ColorSpace::kRgb || space == ColorSpace::kBgr ? 3 : 1; }
inline bool has_8_bit_pixels(const Feature& feature) {
  return feature.kind == Feature::Kind::kImage && feature.color_space != ColorSpace::kGrayscaleFp16;
}

inline bool are_pixels(const Tensor& tensor) {
  return tensor.rank() == 2 || (tensor.rank() == 3 && tensor.shape()[2] >= 1 && tensor.shape()[2] <= 4);
}

// A picture's uint16 pixels on the scale of 8 bits, which is every image input's. They are rounded, unless the input
// is `kGrayscaleFp16`. Other pixels stay as they are.
Tensor scaled_to_8_bits(const Tensor& pixels, ColorSpace space);

// In the pixels' dtype. Alpha is dropped, grey is repeated for a colour image, and colour becomes luma for a grey one.
Tensor tensor_from_pixels(const Tensor& pixels, ColorSpace space);

// uint8 [H, W, 3] in RGB order or [H, W], clamped and rounded; fp32 [H, W] for `kGrayscaleFp16`.
Tensor pixels_from_tensor(const Tensor& tensor, ColorSpace space);

}  // namespace milrun
