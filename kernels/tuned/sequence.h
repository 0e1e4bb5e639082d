#pragma once

#include "base/dtype.h"
#include "kernels/movement.h"

namespace milrun::tuned {

// Writes fp32, fp64 or int32 elements, each rounded once. The step must be
// finite, and an int32 sequence must stay in range.
void fill_sequence(const Sequence& sequence, DType dtype, void* y);

}  // namespace milrun::tuned
