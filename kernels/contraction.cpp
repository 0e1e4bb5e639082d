#include "kernels/contraction.h"

namespace milrun {
namespace {

Shape strides_of_matrices(const Shape& own_batch, const Shape& batch, int64_t elements) {
  Shape strides = broadcast_strides(own_batch, batch);
  for (int64_t& stride : strides) stride *= elements;
  return strides;
}

}  // namespace

Contraction Contraction::of_matmul(const MatmulGeometry& geometry) {
  const auto& [batch, x_batch, y_batch, rows, depth, columns, transpose_x, transpose_y] = geometry;
  return {
      .batch = batch,
      .rows = rows,
      .channels = depth,
      .columns = columns,
      .left = {strides_of_matrices(x_batch, batch, rows * depth), transpose_x ? 1 : depth, transpose_x ? rows : 1},
      .right = {strides_of_matrices(y_batch, batch, depth * columns), transpose_y ? 1 : columns,
                transpose_y ? depth : 1},
      .bias = {Shape::filled(batch.rank(), 0), 0, 1},
      .result = {strides_of_matrices(batch, batch, rows * columns), columns, 1},
  };
}

Contraction Contraction::of_conv(const ConvGeometry& geometry, bool is_transposed) {
  const Window& window = geometry.window;
  const int64_t rows = geometry.out_channels / geometry.groups;
  const int64_t channels = geometry.in_channels / geometry.groups;
  const int64_t cells = window.kernel.count();
  const int64_t plane = (is_transposed ? window.output : window.input).count();
  const int64_t columns = (is_transposed ? window.input : window.output).count();
  return {
      .batch = {geometry.batch, geometry.groups},
      .rows = rows,
      .channels = channels,
      .columns = columns,
      .left = {{0, rows * channels * cells},
               is_transposed ? cells : channels * cells,
               is_transposed ? rows * cells : cells},
      .right = {{geometry.in_channels * plane, channels * plane}, plane, 1},
      .bias = {{0, rows}, 1, 0},
      .result = {{geometry.out_channels * columns, rows * columns}, columns, 1},
      .window = window,
      .is_transposed = is_transposed,
  };
}

Contraction Contraction::of_einsum(const Shape& x, const Shape& y) {
  const Shape result = broadcast(x.with(3, 1), y.with(1, 1));
  const auto strides_of = [](const Shape& shape) {
    const Shape strides = shape.strides();
    return Strides{{shape[0] == 1 ? 0 : strides[0], shape[2] == 1 ? 0 : strides[2]}, strides[1], 1};
  };
  return {.batch = {result[0], result[2]},
          .rows = x[1],
          .channels = x[3],
          .columns = y[3],
          .left = strides_of(x),
          .right = strides_of(y),
          .bias = {{0, 0}},
          .result = strides_of(result)};
}

Contraction::Data Contraction::member(const Data& whole, int64_t position) const {
  const Index index = unravel(position, batch);
  const auto within = [&](auto* data, const Strides& strides) {
    return data == nullptr ? data : data + dot(index, strides.batch);
  };
  return {within(whole.left, left), within(whole.right, right), within(whole.bias, bias), within(whole.result, result)};
}

void Contraction::place_cells(int64_t column, int64_t* places, int64_t stride) const {
  if (!window) {
    places[0] = column * right.column;
    return;
  }
  const Shape& sizes = is_transposed ? window->output : window->input;
  const Index position = unravel(column, is_transposed ? window->input : window->output);
  // Each axis multiplies the list in place, from its end.
  places[0] = 0;
  for (int64_t axis = 0, count = 1; axis < window->rank(); count *= window->kernel[axis++]) {
    const int64_t taps = window->kernel[axis];
    const int64_t step = window->strides[axis];
    for (int64_t outer = count - 1; outer >= 0; --outer) {
      const int64_t start = places[outer * stride];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t reach = tap * window->dilations[axis] - window->pad_before[axis];
        int64_t at = position[axis] * step + reach;
        if (is_transposed) at = (position[axis] - reach) % step == 0 ? (position[axis] - reach) / step : -1;
        places[(outer * taps + tap) * stride] =
            start < 0 || at < 0 || at >= sizes[axis] ? -1 : start * sizes[axis] + at;
      }
    }
  }
}

}  // namespace milrun
