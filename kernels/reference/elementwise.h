#pragma once

#include <functional>

#include "kernels/reference/array.h"

namespace milrun::ref {

// The arguments of these two broadcast to the result's shape.
void combine(In x, In y, double (*function)(double, double), Out result);
void select(In condition, In a, In b, Out result);

// y = function(x, channel), where channels run along axis 1.
void map_channels(In x, const std::function<double(double, int64_t)>& function, Out y);

}  // namespace milrun::ref
