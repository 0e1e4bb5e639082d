#pragma once

#include <cstdint>

#include "base/shape.h"

// Where a resize reads, shared by its reference and tuned forms.
namespace milrun {

// The position that output i of m takes among n inputs. The first five interpolate linearly.
enum class Sampling : uint8_t {
  kScaled,           // i * n / m
  kHalfPixel,        // (i + 0.5) * n / m - 0.5
  kCorners,          // i * (n - 1) / (m - 1), and 0 if m is 1
  kCornersOrCentre,  // The same, but (n - 1) / 2 if m is 1.
  kOffsetCorners,    // (i + 0.5) * max(1, n - 1) / m
  kNearestBelow,     // floor(i * n / m)
  kNearestToCentre,  // floor((i + 0.5) * n / m)
};

// Clamped to [0, n - 1]. n is at least 1, and is fractional for a box.
double source_position(Sampling sampling, int64_t i, double n, int64_t m);

// The last `axes` axes are sampled, and the others are equal. The input is empty only if the output is.
struct ResizeGeometry {
  Shape input;
  Shape output;
  int axes = 2;
  Sampling sampling = Sampling::kScaled;
};

}  // namespace milrun
