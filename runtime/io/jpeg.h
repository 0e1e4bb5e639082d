#pragma once

#include "runtime/io/images.h"

namespace milrun {

// As uint8 pixels [H, W, 3]. Flaws that libjpeg only warns of are let through, unless pixels are missing.
Tensor decode_jpeg(std::string_view contents, const SizeCheck& check_size);

}  // namespace milrun
