#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace milrun::ref {

// One element of a buffer of any numeric dtype, bit-packed ones too. Neither needs the buffer to be aligned.
double load(const void* data, DType dtype, int64_t index);
// Rounds as `round_to` does.
void store(void* data, DType dtype, int64_t index, double value);

// Changes the dtype of `count` elements, rounding each once. The buffers may be the same if the widths are.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

// Rounds elements that are held as `held` to the values of `declared`, in place.
void round_in_place(void* data, DType held, DType declared, int64_t count);

}  // namespace milrun::ref
