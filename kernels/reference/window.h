#pragma once

#include <optional>

#include "kernels/geometry.h"
#include "kernels/reference/array.h"

// Convolution and pooling, over tensors laid out [batch, channels, spatial...].
namespace milrun::ref {

// The weight is [out_channels, in_channels / groups, kernel...]. Padding is zeros.
void conv(const ConvGeometry& geometry, In x, In weight, const std::optional<In>& bias, Out y);
// The weight is [in_channels, out_channels / groups, kernel...].
void conv_transpose(const ConvGeometry& geometry, In x, In weight, const std::optional<In>& bias, Out y);

// Divides by the number of elements inside x if `exclude_padding`, and otherwise by the size of the whole kernel.
void avg_pool(const Window& window, bool exclude_padding, In x, Out y);
// A window with no element of x gives -inf.
void max_pool(const Window& window, In x, Out y);
void l2_pool(const Window& window, In x, Out y);

}  // namespace milrun::ref
