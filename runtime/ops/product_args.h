#pragma once

#include "kernels/geometry.h"
#include "runtime/ops/call.h"

namespace milrun {

// A rank-1 x is one row, and a rank-1 y one column.
MatmulGeometry matmul_geometry(const Call& c);
// All leading axes of x are rows, and the weight is a transposed y.
MatmulGeometry linear_geometry(const Call& c);

}  // namespace milrun
