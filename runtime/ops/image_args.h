#pragma once

#include <vector>

#include "kernels/reference/image.h"
#include "runtime/ops/call.h"

namespace milrun {

// One for each op that resizes a whole image.
ResizeGeometry resize_geometry(const Call& c);
ResizeGeometry resize_bilinear_geometry(const Call& c);
ResizeGeometry resize_nearest_geometry(const Call& c);
ResizeGeometry upsample_bilinear_geometry(const Call& c);
ResizeGeometry upsample_nearest_geometry(const Call& c);

// An argument that gives the size of an axis.
int64_t size_argument(const Call& c, std::string_view name);
// The argument `sampling_mode` of a resize.
Sampling sampling_mode(const Call& c);
// For resample and affine.
ref::Sampler sampler_of(const Call& c);

// The axes of crop_resize's result that come before the channels.
Shape crop_counts(const Call& c);
// One box for each crop, in pixels. Refuses an image index outside x.
std::vector<ref::Box> crop_boxes(const Call& c);

}  // namespace milrun
