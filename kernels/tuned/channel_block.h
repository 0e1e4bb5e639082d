#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "kernels/tuned/inline_stages.h"

// The innermost loop of depthwise convolutions and pools.
namespace milrun::tuned {

// A few neighbouring results, with vectors along their channels. Pixels are reached through a table, so margins need
// not be written out.
struct ChannelBlock {
  // Enough to hide the latency of a step. Most networks have widths that are multiples of 7.
  static constexpr int kPixels = 7;
  static constexpr int kStrip = 16;

  // `runs` times `ChannelKernel::span()` pixels, each as an offset in bytes from x. All are read.
  const void* x = nullptr;
  const uintptr_t* sources = nullptr;
  int64_t runs = 0;
  int64_t channels = 0;
  // For each `kStrip` channels, so many elements apart: [runs, taps, kStrip]. A vector's weights then lie together. A
  // last strip that is not the only one overlaps the one before it.
  const void* weights = nullptr;
  int64_t strip_stride = 0;
  const void* bias = nullptr;
  const double* divisors = nullptr;  // For a mean, one for each result.
  int64_t pixels = 0;
  void* y = nullptr;
  InlineStages stages;
  uintptr_t to_addend_bytes = 0;  // From y.
  // So many of the last sources are fetched for the next block, which lies so many bytes on.
  int64_t fresh_sources = 0;
  int64_t to_next_bytes = 0;
};

// Within a run of sources, tap k of result p is number p * stride + k. So neighbouring windows share their loads.
struct ChannelKernel {
  enum class Fold : uint8_t { kWeightedSum, kMaximum, kMean };

  // For a window of this stride, and of this width or a part of it, if there is one, and otherwise with 1 for both,
  // which serves any window.
  static ChannelKernel find(Fold fold, DType dtype, int64_t channels, int64_t width, int64_t stride);
  int span() const { return (ChannelBlock::kPixels - 1) * stride + taps; }

  void (*run)(const ChannelBlock& block);
  int taps;
  int stride;
};

}  // namespace milrun::tuned
