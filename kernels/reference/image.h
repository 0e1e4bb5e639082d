#pragma once

#include <span>

#include "kernels/reference/array.h"
#include "kernels/sampling.h"

// Interpolation reads no element whose weight is zero, so an infinity or NaN reaches only the results that it is part
// of.
namespace milrun::ref {

void resize(const ResizeGeometry& geometry, In x, Out y);

// The first and last position of a box along one axis, in pixels. A box that runs backwards is mirrored.
struct Interval {
  double first;
  double last;
};
struct Box {
  int64_t image;
  Interval rows;
  Interval columns;
};
// x is [images, channels, height, width] and y [boxes, channels, height, width]. Each box is resized as if it were an
// image. A point outside x gives `outside`.
void crop_resize(In x, std::span<const Box> boxes, Sampling sampling, double outside, Out y);

// How points are read from an image.
struct Sampler {
  enum class Coordinates : uint8_t { kPixels, kMinusOneToOne, kZeroToOne };
  // Reflection omits the edge pixel, and the symmetric form repeats it.
  enum class Padding : uint8_t { kConstant, kBorder, kReflection, kSymmetric };

  bool nearest = false;  // Halves go to the even pixel.
  Padding padding = Padding::kConstant;
  double padding_value = 0;
  Coordinates coordinates = Coordinates::kPixels;
  bool align_corners = true;  // Whether the ends of a normalized range are pixel centres, or edges.

  // The position in pixels along an axis of this size, folded into it unless the padding is constant.
  double position(double coordinate, int64_t size) const;
};
// x is [batch, channels, height, width], and `points` [batch, height, width, 2], each point as (x, y). A point with no
// position gives NaN.
void resample(In x, In points, const Sampler& sampler, Out y);
// The same, at the points to which a [batch or 1, 6] matrix takes y's own normalized coordinates.
void affine(In x, In matrices, const Sampler& sampler, Out y);

}  // namespace milrun::ref
