#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/ir/tensor.h"

namespace milrun {

// Sees an image's size before it is decoded, and may refuse it.
using SizeCheck = std::function<void(int64_t height, int64_t width)>;

// A PNG or JPEG file as pixels [H, W, C], which are uint8, or uint16 if the file's are. Palettes are expanded; colour
// profiles, gamma and orientation tags are not applied.
Tensor decode_image(std::string_view contents, const SizeCheck& check_size);

// The same, turned upright as its EXIF orientation says.
Tensor decode_photo(std::string_view contents);

// From uint8 pixels, [H, W] or [H, W, 3].
std::string encode_png(const Tensor& pixels);

}  // namespace milrun
