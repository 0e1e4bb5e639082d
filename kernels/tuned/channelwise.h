#pragma once

#include <vector>

#include "kernels/tuned/channel_block.h"
#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/image.h"
#include "kernels/tuned/scratch.h"

namespace milrun::tuned {

// A window that slides over each channel by itself: a depthwise convolution or a pool. No size may be 0.
class Channelwise {
 public:
  enum class Kind : uint8_t {
    kConvolution,   // The weight is [channels, 1, kernel...].
    kMaximum,       // NaN if any element is.
    kMean,          // Over the whole kernel.
    kMeanOfInside,  // Over the elements inside x.
  };

  Channelwise(Kind kind, int64_t batch, int64_t channels, const Window& window, Layouts layouts, DType dtype);

  // For a convolution. The weight has the dtype of x.
  int64_t packed_bytes() const {
    return window_.kernel.count() * round_up(channels_, ChannelBlock::kStrip) * element_bytes_;
  }
  void pack(const void* weight, void* packed) const;

  int64_t scratch_bytes() const { return staging_.scratch_bytes(); }
  // The epilogue sees y with its channels last. Only a convolution has a weight, and maybe a bias.
  void operator()(const void* x, const void* packed_weight, const void* bias, void* y, void* scratch,
                  const Epilogue& epilogue) const;

 private:
  void find_rows(const void* x, int64_t line, const void** rows) const;
  void fill_table(const void* origin, const void* const* rows, int64_t left, uintptr_t* table) const;
  void run_lines(ChannelBlock block, const void* x, void* y, const Epilogue& rest, int64_t begin, int64_t end) const;

  Window window_;
  int64_t batch_;
  int64_t channels_;
  int64_t element_bytes_;
  ImageStaging staging_;
  ChannelKernel kernel_;
  int64_t row_count_;              // The taps along all axes but the last.
  std::vector<int64_t> columns_;   // Those that a block reads in each row, from the start of its first window.
  std::vector<std::byte> margin_;  // One pixel, which stands for all outside x.
  std::vector<double> divisors_;   // For one image.
};

}  // namespace milrun::tuned
