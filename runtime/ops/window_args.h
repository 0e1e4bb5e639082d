#pragma once

#include "kernels/geometry.h"
#include "runtime/ops/call.h"

// Resolves the padding, strides and sizes of convolutions and pools, and refuses those that do not fit together.
namespace milrun {

ConvGeometry conv_geometry(const Call& c);
ConvGeometry conv_transpose_geometry(const Call& c);
Window pool_window(const Call& c);

// The spatial sizes that a transposed convolution gives without `output_shape`.
Shape natural_transposed_sizes(const Call& c);
// Whether `ceil_mode` makes a window reach past the end of a nonzero padding.
bool overhangs_padding(const Call& c, const Window& window);

}  // namespace milrun
