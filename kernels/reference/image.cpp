#include "kernels/reference/image.h"

#include <cmath>
#include <limits>

#include "kernels/reference/scalar.h"

namespace milrun::ref {
namespace {

// Between the two whole positions around a finite one.
template <class Read>
double interpolate(double position, const Read& read) {
  const double below = std::floor(position);
  const double fraction = position - below;
  const auto index = static_cast<int64_t>(below);
  return fraction == 0 ? read(index) : (1 - fraction) * read(index) + fraction * read(index + 1);
}

// The value at the output's `index`, in which the axes before `axis` are already positions in x.
double resized_at(const ResizeGeometry& geometry, const In& x, const Index& index, int axis) {
  if (axis == x.rank()) return x[index];
  const auto size = static_cast<double>(geometry.input[axis]);
  return interpolate(source_position(geometry.sampling, index[axis], size, geometry.output[axis]),
                     [&](int64_t i) { return resized_at(geometry, x, index.with(axis, i), axis + 1); });
}

bool is_within(double position, double low, double high) { return position >= low && position <= high; }

// Of one plane of x, which is surrounded by `outside`.
double bilinear(const In& x, int64_t image, int64_t channel, double row, double column, double outside) {
  const int64_t height = x.size(2);
  const int64_t width = x.size(3);
  if (!is_within(row, -1, static_cast<double>(height)) || !is_within(column, -1, static_cast<double>(width))) {
    return outside;
  }
  return interpolate(row, [&](int64_t i) {
    return interpolate(column, [&](int64_t j) {
      return i >= 0 && i < height && j >= 0 && j < width ? x(image, channel, i, j) : outside;
    });
  });
}

double position_in(Interval interval, Sampling sampling, int64_t i, int64_t count) {
  const auto [first, last] = interval;
  if (!std::isfinite(last - first)) return std::numeric_limits<double>::quiet_NaN();
  const double offset = source_position(sampling, i, std::abs(last - first) + 1, count);
  // Rounding must not take the last point of a box off the image.
  return first <= last ? std::min(first + offset, last) : std::max(first - offset, last);
}

// Folds a position into [low, high] as two facing mirrors would.
double reflect(double position, double low, double high) {
  if (low == high) return std::isfinite(position) ? low : std::numeric_limits<double>::quiet_NaN();
  return low + std::abs(std::remainder(position - low, 2 * (high - low)));
}

double sample(const In& x, const Index& index, double point_x, double point_y, const Sampler& sampler) {
  double row = sampler.position(point_y, x.size(2));
  double column = sampler.position(point_x, x.size(3));
  if (std::isnan(row) || std::isnan(column)) return std::numeric_limits<double>::quiet_NaN();
  if (sampler.nearest) {
    row = std::nearbyint(row);
    column = std::nearbyint(column);
  }
  return bilinear(x, index[0], index[1], row, column, sampler.padding_value);
}

// In [-1, 1].
double normalized(int64_t i, int64_t size, bool align_corners) {
  const int64_t span = align_corners ? size - 1 : size;
  return span == 0 ? 0 : static_cast<double>(2 * i + 1 - size) / static_cast<double>(span);
}

}  // namespace

void resize(const ResizeGeometry& geometry, In x, Out y) {
  for_each_index(y.shape(), [&](const Index& i) { y[i] = resized_at(geometry, x, i, x.rank() - geometry.axes); });
}

void crop_resize(In x, std::span<const Box> boxes, Sampling sampling, double outside, Out y) {
  for_each_index(y.shape(), [&](const Index& index) {
    const Box& box = boxes[index[0]];
    const double row = position_in(box.rows, sampling, index[2], y.size(2));
    const double column = position_in(box.columns, sampling, index[3], y.size(3));
    const bool inside = is_within(row, 0, static_cast<double>(x.size(2) - 1)) &&
                        is_within(column, 0, static_cast<double>(x.size(3) - 1));
    y[index] = inside ? bilinear(x, box.image, index[1], row, column, outside) : outside;
  });
}

double Sampler::position(double coordinate, int64_t size) const {
  const auto last = static_cast<double>(size - 1);
  double pixel = coordinate;
  if (coordinates != Coordinates::kPixels) {
    const double unit = coordinates == Coordinates::kZeroToOne ? coordinate : (coordinate + 1) / 2;
    pixel = align_corners ? unit * last : unit * (last + 1) - 0.5;
  }
  if (padding == Padding::kReflection) pixel = reflect(pixel, 0, last);
  if (padding == Padding::kSymmetric) pixel = reflect(pixel, -0.5, last + 0.5);
  return padding == Padding::kConstant ? pixel : clip(pixel, 0, last);
}

void resample(In x, In points, const Sampler& sampler, Out y) {
  for_each_index(y.shape(), [&](const Index& i) {
    y[i] = sample(x, i, points(i[0], i[2], i[3], 0), points(i[0], i[2], i[3], 1), sampler);
  });
}

void affine(In x, In matrices, const Sampler& sampler, Out y) {
  for_each_index(y.shape(), [&](const Index& i) {
    const double* m = &matrices[matrices.broadcast_position({i[0], 0})];
    const double u = normalized(i[3], y.size(3), sampler.align_corners);
    const double v = normalized(i[2], y.size(2), sampler.align_corners);
    y[i] = sample(x, i, m[0] * u + m[1] * v + m[2], m[3] * u + m[4] * v + m[5], sampler);
  });
}

}  // namespace milrun::ref
