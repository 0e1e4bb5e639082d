#include "runtime/session/pixels.h"

#include <cmath>

#include "base/error.h"

namespace milrun {
namespace {

// ITU-R 601, in the fixed point that Pillow uses.
double luma(const Tensor& pixels, int64_t red) {
  const double value = (19595 * pixels.at(red) + 38470 * pixels.at(red + 1) + 7471 * pixels.at(red + 2)) / 65536;
  return is_float(pixels.dtype()) ? value : std::floor(value + 0.5);
}

int64_t rgb_position(int64_t channel, ColorSpace space) { return space == ColorSpace::kBgr ? 2 - channel : channel; }

}  // namespace

Tensor scaled_to_8_bits(const Tensor& pixels, ColorSpace space) {
  if (pixels.dtype() != kUint16) return pixels;
  const bool keeps_fractions = space == ColorSpace::kGrayscaleFp16;
  Tensor scaled(keeps_fractions ? kFp32 : kUint8, pixels.shape());
  for (int64_t i = 0, count = pixels.count(); i < count; ++i) {
    const double level = pixels.at(i) / 257;
    scaled.set(i, keeps_fractions ? level : std::nearbyint(level));
  }
  return scaled;
}

Tensor tensor_from_pixels(const Tensor& pixels, ColorSpace space) {
  const int64_t given = pixels.rank() == 3 ? pixels.shape()[2] : 1;
  require((pixels.rank() == 2 || pixels.rank() == 3) && given >= 1 && given <= 4,
          "an image must be [H, W], [H, W, C] or ", "[1, C, H, W], not ", pixels.shape());
  const int64_t channels = channel_count(space);
  const int64_t area = pixels.shape().count(0, 2);
  Tensor tensor(pixels.dtype(), {1, channels, pixels.shape()[0], pixels.shape()[1]});
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t position = given < 3 ? 0 : rgb_position(channel, space);
    for (int64_t i = 0; i < area; ++i) {
      tensor.set(channel * area + i,
                 given >= 3 && channels == 1 ? luma(pixels, i * given) : pixels.at(i * given + position));
    }
  }
  return tensor;
}

Tensor pixels_from_tensor(const Tensor& tensor, ColorSpace space) {
  const Shape& shape = tensor.shape();
  const int64_t channels = channel_count(space);
  require(shape.rank() == 4 && shape[0] == 1 && shape[1] == channels, "an image must be [1, ", channels,
          ", H, W], not ", shape);
  const Shape size = shape.slice(2, 4);
  if (space == ColorSpace::kGrayscaleFp16) return tensor.as(kFp32).reshaped(size);
  Tensor pixels(kUint8, channels == 1 ? size : size.joined({channels}));
  for (int64_t channel = 0, area = size.count(); channel < channels; ++channel) {
    for (int64_t i = 0; i < area; ++i) {
      const double level = std::nearbyint(std::clamp(tensor.at(channel * area + i), 0.0, 255.0));
      pixels.set(i * channels + rgb_position(channel, space), level);
    }
  }
  return pixels;
}

}  // namespace milrun
