#include "kernels/reference/window.h"

#include <vector>

#include "kernels/reference/elementwise.h"
#include "kernels/reference/reduction.h"
#include "kernels/reference/views.h"

namespace milrun::ref {
namespace {

// One cell of the kernel and the input element under it, as row-major positions.
struct Tap {
  int64_t kernel;
  int64_t input;
};

// The taps of one output position that fall inside the input.
std::vector<Tap> taps_at(const Window& window, int64_t output_position) {
  const Index output = unravel(output_position, window.output);
  std::vector<Tap> taps{{0, 0}};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t start = output[axis] * window.strides[axis] - window.pad_before[axis];
    const int64_t step = window.dilations[axis];
    std::vector<Tap> longer;
    for (const Tap& tap : taps) {
      for (int64_t k = start < 0 ? ceil_div(-start, step) : 0; k < window.kernel[axis]; ++k) {
        const int64_t at = start + k * step;
        if (at >= window.input[axis]) break;
        longer.push_back({tap.kernel * window.kernel[axis] + k, tap.input * window.input[axis] + at});
      }
    }
    taps = std::move(longer);
  }
  return taps;
}

// Viewed as [batch, groups, channels of a group, positions].
template <class T>
Array<T> by_group(const Array<T>& images, int64_t groups) {
  return images.reshaped({images.size(0), groups, images.size(1) / groups, images.shape().count(2, images.rank())});
}

void fill_with_bias(const std::optional<In>& bias, const Out& y) {
  map_channels(y, [&](double, int64_t channel) { return bias ? (*bias)[channel] : 0; }, y);
}

void pool(const Window& window, In x, const std::function<double(Values)>& function, Out y) {
  const int64_t positions = y.size() == 0 ? 0 : window.output.count();
  std::vector<double> values;
  for (int64_t position = 0; position < positions; ++position) {
    const std::vector<Tap> taps = x.size() == 0 ? std::vector<Tap>() : taps_at(window, position);
    for (int64_t plane = 0; plane < y.size(0) * y.size(1); ++plane) {
      values.clear();
      for (const Tap& tap : taps) values.push_back(x[plane * window.input.count() + tap.input]);
      y[plane * positions + position] = function(values);
    }
  }
}

}  // namespace

void conv(const ConvGeometry& geometry, In x, In weight, const std::optional<In>& bias, Out y) {
  fill_with_bias(bias, y);
  if (y.size() == 0 || weight.size() == 0) return;
  x = by_group(x, geometry.groups);
  y = by_group(y, geometry.groups);
  const int64_t cells = geometry.window.kernel.count();
  weight = weight.reshaped({geometry.groups, y.size(2), x.size(2) * cells});
  constexpr int64_t kPositionsAtOnce = 64;
  for (int64_t first = 0; first < y.size(3); first += kPositionsAtOnce) {
    std::vector<std::vector<Tap>> taps(std::min(kPositionsAtOnce, y.size(3) - first));
    for (int64_t row = 0; row < std::ssize(taps); ++row) taps[row] = taps_at(geometry.window, first + row);
    // Each row is what lies under the kernel at one position, laid out like one filter.
    Matrix patches = Matrix::Zero(std::ssize(taps), weight.size(2));
    for_each_index(y.shape().slice(0, 2), [&](const Index& at) {
      for (int64_t row = 0; row < patches.rows(); ++row) {
        for (const Tap& tap : taps[row])
          patches(row, Eigen::seqN(tap.kernel, x.size(2), cells)) = matrix(x, at).col(tap.input).transpose();
      }
      matrix(y, at).middleCols(first, patches.rows()) += matrix(weight, at) * patches.transpose();
    });
  }
}

void conv_transpose(const ConvGeometry& geometry, In x, In weight, const std::optional<In>& bias, Out y) {
  fill_with_bias(bias, y);
  if (y.size() == 0 || x.size() == 0) return;
  x = by_group(x, geometry.groups);
  y = by_group(y, geometry.groups);
  const int64_t cells = geometry.window.kernel.count();
  weight = weight.reshaped({geometry.groups, x.size(2), y.size(2) * cells});
  for (int64_t position = 0; position < x.size(3); ++position) {
    const std::vector<Tap> taps = taps_at(geometry.window, position);
    for_each_index(y.shape().slice(0, 2), [&](const Index& at) {
      const Eigen::VectorXd patch = matrix(weight, at).transpose() * matrix(x, at).col(position);
      for (const Tap& tap : taps) matrix(y, at).col(tap.input) += patch(Eigen::seqN(tap.kernel, y.size(2), cells));
    });
  }
}

void avg_pool(const Window& window, bool exclude_padding, In x, Out y) {
  const auto cells = static_cast<double>(window.kernel.count());
  pool(window, x, [=](Values values) { return exclude_padding ? mean(values) : sum(values) / cells; }, y);
}

void max_pool(const Window& window, In x, Out y) { pool(window, x, largest, y); }

void l2_pool(const Window& window, In x, Out y) {
  pool(window, x, [](Values values) { return std::sqrt(sum_of_squares(values)); }, y);
}

}  // namespace milrun::ref
