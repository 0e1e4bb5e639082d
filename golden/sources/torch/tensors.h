#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/ir/tensor.h"

namespace milrun::golden {

// Shares the elements, which must not be written to. A dtype that ATen cannot compute with becomes a wider integer.
at::Tensor to_torch(const Tensor& tensor);
// Shares the elements if they are contiguous. bfloat16 becomes fp32; complex numbers are refused.
Tensor from_torch(const at::Tensor& tensor);

}  // namespace milrun::golden
