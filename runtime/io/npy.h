#pragma once

#include <string>
#include <string_view>

#include "runtime/ir/tensor.h"

namespace milrun {

// The contents of an .npy file: versions 1 to 3, either byte order, C or Fortran order. A pickled array is refused.
Tensor decode_npy(std::string_view contents);

// Dtypes under 8 bits, which numpy lacks, are widened to 8.
std::string encode_npy(const Tensor& tensor);

}  // namespace milrun
