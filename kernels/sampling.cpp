#include "kernels/sampling.h"

#include <cmath>

namespace milrun {
namespace {

double unclamped_position(Sampling sampling, double i, double n, double m) {
  switch (sampling) {
    case Sampling::kScaled:
      return i * n / m;
    case Sampling::kHalfPixel:
      return (i + 0.5) * n / m - 0.5;
    case Sampling::kCorners:
      return m == 1 ? 0 : i * (n - 1) / (m - 1);
    case Sampling::kCornersOrCentre:
      return m == 1 ? (n - 1) / 2 : i * (n - 1) / (m - 1);
    case Sampling::kOffsetCorners:
      return (i + 0.5) * std::max(1.0, n - 1) / m;
    case Sampling::kNearestBelow:
      return std::floor(i * n / m);
    default:
      return std::floor((i + 0.5) * n / m);
  }
}

}  // namespace

double source_position(Sampling sampling, int64_t i, double n, int64_t m) {
  return std::clamp(unclamped_position(sampling, static_cast<double>(i), n, static_cast<double>(m)), 0.0, n - 1);
}

}  // namespace milrun
