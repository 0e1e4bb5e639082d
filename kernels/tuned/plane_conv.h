#pragma once

#include <vector>

#include "kernels/tuned/channel_block.h"
#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/image.h"

namespace milrun::tuned {

// A depthwise convolution with the channels first on both sides. Its vectors run along the rows of each plane, which
// spares the two transposes of `Channelwise`, and it gives the same bits.
class PlaneConv {
 public:
  static bool suits(const Window& window, Layouts layouts);

  PlaneConv(int64_t batch, int64_t channels, const Window& window, DType dtype);

  // The bias may be null.
  void operator()(const void* x, const void* weight, const void* bias, void* y, const Epilogue& epilogue) const;

 private:
  int64_t batch_;
  int64_t channels_;
  Window window_;
  int64_t element_bytes_;
  ImageStaging staging_;  // Of one plane.
  ChannelKernel kernel_;
  std::vector<uintptr_t> sources_;
  ViewCopy repeat_weight_;
  ViewCopy repeat_bias_;
};

}  // namespace milrun::tuned
