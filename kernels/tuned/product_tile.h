#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "kernels/tuned/inline_stages.h"

// The innermost loop of every matrix product and convolution.
namespace milrun::tuned {

// Consecutive terms of a sum, as elements from the start of a row of x.
struct Segment {
  int64_t offset;
  int64_t length;
};

// A few rows of x, read where they lie, times some panels of weights. A panel is [depth, `panel_width`].
struct ProductTile {
  // Six rows of two vectors, with their operands, fill AVX2's sixteen registers.
  static constexpr int kRows = 6;

  int rows = 0;
  const void* x[kRows] = {};  // Those beyond `rows` are read too, so they must repeat a real one.
  void* y[kRows] = {};
  // So many such tiles follow one another, this many elements apart.
  int64_t count = 1;
  int64_t x_step = 0;
  int64_t y_step = 0;
  std::span<const Segment> segments;
  int64_t columns = 0;
  const void* panels = nullptr;
  int64_t panel_stride_bytes = 0;
  // Panels to draw into the cache meanwhile, a line for every four terms. Never read.
  // Each tile moves on by a step, until the last part.
  uintptr_t upcoming = 0;
  uintptr_t upcoming_stride_bytes = 0;
  uintptr_t upcoming_step_bytes = 0;
  uintptr_t last_upcoming = 0;
  // Whether to fetch y while the sums are taken, and with it whatever lies so many bytes on, such as a residual.
  bool y_is_cold = false;
  uintptr_t to_companion_bytes = 0;
  // The sums are added to y if it `accumulates`, and otherwise to the bias, if any.
  bool accumulates = false;
  const void* bias = nullptr;
  bool bias_goes_by_row = false;
  InlineStages stages;  // What they add is y's companion.
};

struct TileKernel {
  void (*run)(const ProductTile& tile);
  int64_t panel_width;
  // With AVX-512, widening fp16 weights takes slots from the multiply-adds: a sixth of them on Zen 4.
  bool widens_slowly = false;
};

// The panels are held as `dtype`, or as fp16 for fp32.
TileKernel tile_kernel(DType dtype, DType panel_dtype);

}  // namespace milrun::tuned
