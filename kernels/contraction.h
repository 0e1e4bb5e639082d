#pragma once

#include <optional>

#include "kernels/geometry.h"

namespace milrun {

// Any sum of products as a batch of matrix products, for kernels to which the order of the terms matters:
//   result[row, column] = bias[row, column] + sum over channel, then cell, of
//                         left[row, channel, cell] * right[channel, column, cell]
struct Contraction {
  struct Strides {
    Shape batch;
    int64_t row = 0;
    int64_t column = 0;
  };
  struct Data {
    const float* left = nullptr;
    const float* right = nullptr;
    const float* bias = nullptr;  // May be null.
    float* result = nullptr;
  };

  static Contraction of_matmul(const MatmulGeometry& geometry);
  static Contraction of_conv(const ConvGeometry& geometry, bool is_transposed);
  // 'nchw,nwhu->nchu', where n and h broadcast.
  static Contraction of_einsum(const Shape& x, const Shape& y);

  int64_t cells() const { return window ? window->kernel.count() : 1; }
  int64_t depth() const { return channels * cells(); }
  // The matrices of one member of the batch.
  Data member(const Data& whole, int64_t position) const;
  // Where each cell of a column lies within a channel of `right`, or -1 for padding. They are written `stride` apart.
  void place_cells(int64_t column, int64_t* places, int64_t stride) const;

  Shape batch;
  int64_t rows = 0;
  int64_t channels = 0;
  int64_t columns = 0;
  // The columns of `left` are channels, whose cells are adjacent, and so are the rows of `right`.
  Strides left, right, bias, result;
  // With a window, a column is a position of a convolution's result.
  std::optional<Window> window;
  bool is_transposed = false;
};

}  // namespace milrun
