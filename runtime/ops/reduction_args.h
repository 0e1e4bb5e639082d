#pragma once

#include "kernels/geometry.h"
#include "runtime/ops/call.h"

namespace milrun {

// The axes of x that the argument `axes` lists; all of them if it is absent. For reductions and layer_norm.
AxisSet listed_axes(const Call& c);
// The axis of x that the argument `axis` names. A rank-0 x counts as having one axis.
int single_axis(const Call& c);

}  // namespace milrun
