#pragma once

#include "runtime/ir/tensor.h"

namespace milrun {

// Uninitialized bytes for a weight that every run streams through. Those too small for huge pages of their own share
// some, which are freed with the last of them.
Tensor allocate_packed(int64_t size_bytes);

}  // namespace milrun
