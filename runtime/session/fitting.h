#pragma once

#include "runtime/ir/program.h"

namespace milrun {

// How Vision gives a model a picture of another size.
enum class Fit : uint8_t {
  kCrop,     // Scaled to cover the input, of which the middle is kept.
  kStretch,  // Each side is scaled on its own.
  kPad,      // Scaled to lie within it, between black bars.
};
std::string_view name_of(Fit fit);

// Pixels [H, W] or [H, W, C] at another size, in their own dtype. Shrinking averages, so that fine detail leaves no
// moiré.
Tensor fit_pixels(const Tensor& pixels, int64_t height, int64_t width, Fit fit);

// Fits each picture among `given` whose size its input does not allow to that input's default size.
Features fit_pictures(const Function& function, Features given, Fit fit);

}  // namespace milrun
