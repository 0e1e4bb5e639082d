#pragma once

#include <bitset>
#include <cstdint>

#include "base/shape.h"

// The resolved sizes of a kernel's work, shared by its reference and tuned forms. Every size is valid and explicit.
namespace milrun {

// Bit i stands for axis i.
using AxisSet = std::bitset<Shape::kMaxRank>;

// A window that slides over one to three spatial axes; each member has one entry per axis. Along an axis, tap k of
// output position o reads input position o * stride + k * dilation - pad_before, which may lie outside on either side.
struct Window {
  Shape input;
  Shape output;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pad_before;

  int rank() const { return kernel.rank(); }
  // How many input positions the kernel spans.
  int64_t extent(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  // How far the last window reaches past the input. Negative where input is left over.
  int64_t overhang(int axis) const {
    return (output[axis] - 1) * strides[axis] + extent(axis) - pad_before[axis] - input[axis];
  }
};

// x is [batch, in_channels, spatial...] and the result [batch, out_channels, spatial...]. A transposed convolution has
// the window of the convolution that it transposes: x has the sizes `window.output`, and the result `window.input`.
struct ConvGeometry {
  int64_t batch = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t groups = 1;
  Window window;
};

// [x_batch..., rows, depth] times [y_batch..., depth, columns]. A transposed operand is stored with its last two axes
// swapped. The two batch shapes broadcast to `batch`.
struct MatmulGeometry {
  Shape batch;
  Shape x_batch;
  Shape y_batch;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool transpose_x = false;
  bool transpose_y = false;
};

// x is [steps, batch, inputs] and a state [batch, directions * hidden]. The first result holds the state after each
// step, or only after the last.
struct RecurrentGeometry {
  // A reverse layer lists its states in the order in which it takes the steps. The second half of a bidirectional one
  // lists them in the order of x.
  enum class Direction : uint8_t { kForward, kReverse, kBidirectional };

  int64_t steps = 0;
  int64_t batch = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  Direction direction = Direction::kForward;
  bool output_sequence = false;

  int directions() const { return direction == Direction::kBidirectional ? 2 : 1; }
};

}  // namespace milrun
