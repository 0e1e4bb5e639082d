#pragma once

#include <string_view>

#include "kernels/reference/quantization.h"
#include "runtime/ops/call.h"

// What quantized activations and compressed weights share.
namespace milrun {

// Valid for as long as the tensor is.
inline ref::StoredIn stored(const Tensor& tensor) { return {tensor.data(), tensor.dtype(), tensor.count()}; }

// The blocks that `scale` and `zero_point`, each a scalar or a vector along `axis`, make of the argument `data`.
ref::Blocking channel_blocking(const Call& c, std::string_view data);

// With the values of `scale` and of the optional offset.
ref::Affine affine_of(const Call& c, const ref::Blocking& blocking, std::string_view offset);

}  // namespace milrun
