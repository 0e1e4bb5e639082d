#include "kernels/reference/window.h"

#include <numeric>
#include <vector>

#include "kernels/reference/reduction.h"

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

// Viewed with the axes from the third on as one.
template <class T>
Array<T> flat_planes(const Array<T>& array) {
  return array.reshaped({array.size(0), array.size(1), array.shape().count(2, array.rank())});
}

void fill_with_bias(const std::optional<In>& bias, const Out& y) {
  for_each_index(y.shape(), [&](const Index& index) { y[index] = bias ? (*bias)[index[1]] : 0; });
}

void pool(const Window& window, In x, const std::function<double(Values)>& function, Out y) {
  if (y.size() == 0) return;
  x = flat_planes(x);
  y = flat_planes(y);
  std::vector<double> values;
  for (int64_t position = 0; position < y.size(2); ++position) {
    const std::vector<Tap> taps = x.size() == 0 ? std::vector<Tap>() : taps_at(window, position);
    for (int64_t n = 0; n < y.size(0); ++n) {
      for (int64_t channel = 0; channel < y.size(1); ++channel) {
        values.clear();
        for (const Tap& tap : taps) values.push_back(x(n, channel, tap.input));
        y(n, channel, position) = function(values);
      }
    }
  }
}

}  // namespace

void conv(const ConvGeometry& geometry, In x, In weight, const std::optional<In>& bias, Out y) {
  fill_with_bias(bias, y);
  if (y.size() == 0 || weight.size() == 0) return;
  x = flat_planes(x);
  weight = flat_planes(weight);
  y = flat_planes(y);
  const int64_t inputs = geometry.in_channels / geometry.groups;
  const int64_t outputs = geometry.out_channels / geometry.groups;
  // What lies under the kernel, laid out like one filter.
  std::vector<double> patch;
  for (int64_t position = 0; position < y.size(2); ++position) {
    const std::vector<Tap> taps = taps_at(geometry.window, position);
    patch.assign(inputs * weight.size(2), 0);
    for (int64_t n = 0; n < geometry.batch; ++n) {
      for (int64_t group = 0; group < geometry.groups; ++group) {
        for (int64_t i = 0; i < inputs; ++i) {
          for (const Tap& tap : taps) patch[i * weight.size(2) + tap.kernel] = x(n, group * inputs + i, tap.input);
        }
        for (int64_t o = group * outputs; o < (group + 1) * outputs; ++o) {
          y(n, o, position) += std::inner_product(patch.begin(), patch.end(), &weight(o, 0, 0), 0.0);
        }
      }
    }
  }
}

void conv_transpose(const ConvGeometry& geometry, In x, In weight, const std::optional<In>& bias, Out y) {
  fill_with_bias(bias, y);
  if (y.size() == 0 || x.size() == 0) return;
  x = flat_planes(x);
  weight = flat_planes(weight);
  y = flat_planes(y);
  const int64_t inputs = geometry.in_channels / geometry.groups;
  const int64_t outputs = geometry.out_channels / geometry.groups;
  for (int64_t position = 0; position < x.size(2); ++position) {
    const std::vector<Tap> taps = taps_at(geometry.window, position);
    for (int64_t n = 0; n < geometry.batch; ++n) {
      for (int64_t i = 0; i < geometry.in_channels; ++i) {
        for (int64_t o = 0; o < outputs; ++o) {
          double* plane = &y(n, i / inputs * outputs + o, 0);
          for (const Tap& tap : taps) plane[tap.input] += x(n, i, position) * weight(i, o, tap.kernel);
        }
      }
    }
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
