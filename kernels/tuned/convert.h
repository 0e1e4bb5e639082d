#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace milrun::tuned {

// These give what their namesakes in `ref` give, bit for bit but for a NaN's payload, for every pair of dtypes.

// The buffers must not overlap.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

void round_in_place(void* data, DType held, DType declared, int64_t count);

}  // namespace milrun::tuned
