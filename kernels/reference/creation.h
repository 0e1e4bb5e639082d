#pragma once

#include "base/dtype.h"
#include "kernels/movement.h"
#include "kernels/reference/array.h"

namespace milrun::ref {

// From `start` up to, but without, `end`. The length is `ceil((end - start) / step)`, each operation rounded to
// `arithmetic`. Throws where that is no length.
Sequence range_sequence(double start, double end, double step, DType arithmetic);

// `steps` elements from `start` to `end`, by libtorch's formula, with the step rounded to `arithmetic`.
Sequence linspace_sequence(double start, double end, int64_t steps, DType arithmetic);

void fill_sequence(const Sequence& sequence, Out y);

}  // namespace milrun::ref
