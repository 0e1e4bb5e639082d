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

  // `runs` times `ChannelKernel::span()` pixels, each as an offset in bytes from x. All are read.
  const void* x = nullptr;
  const uintptr_t* sources = nullptr;
  int64_t runs = 0;
  int64_t channels = 0;
  const void* weights = nullptr;  // [runs, taps, channels]
  const void* bias = nullptr;
  const double* divisors = nullptr;  // For a mean, one for each result.
  int64_t pixels = 0;
  void* y = nullptr;
  InlineStages stages;
  uintptr_t to_addend_bytes = 0;  // From y.
};

// Within a run of sources, tap k of result p is number p * stride + k. So neighbouring windows share their loads.
struct ChannelKernel {
  enum class Fold : uint8_t { kWeightedSum, kMaximum, kMean };

  // For a window of this width and stride if there is one, and otherwise with 1 for both, which serves any window.
  static ChannelKernel find(Fold fold, DType dtype, int64_t width, int64_t stride);
  int span() const { return (ChannelBlock::kPixels - 1) * stride + taps; }

  void (*run)(const ChannelBlock& block);
  int taps;
  int stride;
};

}  // namespace milrun::tuned
