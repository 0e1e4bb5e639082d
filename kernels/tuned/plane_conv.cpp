#include "kernels/tuned/plane_conv.h"

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {

bool PlaneConv::suits(const Window& window, Layouts layouts) {
  return layouts.x == Layout::kChannelsFirst && layouts.y == Layout::kChannelsFirst && window.rank() == 2 &&
         window.strides[1] == 1 && window.output[0] >= ChannelBlock::kPixels && window.output[1] >= 32;
}

PlaneConv::PlaneConv(int64_t batch, int64_t channels, const Window& window, DType dtype)
    : batch_(batch),
      channels_(channels),
      window_(window),
      element_bytes_(byte_size(dtype, 1)),
      staging_(Shape{1, 1}.joined(window.input), Shape{1, 1}.joined(window.output), ImageStaging::Reach::of(window), {},
               dtype),
      kernel_(ChannelKernel::find(ChannelKernel::Fold::kWeightedSum, dtype, window.output[1], 1, 1)),
      repeat_weight_({window.kernel.count(), ChannelBlock::kStrip}, {{1, 0}}, {{ChannelBlock::kStrip, 1}},
                     element_bytes_),
      repeat_bias_({window.output[1]}, {{0}}, {{1}}, element_bytes_) {
  for_each_index(window.kernel.joined({ChannelBlock::kPixels}), [&](const Index& i) {
    const int64_t row = i[0] * window.dilations[0] + i[2] * window.strides[0] - window.pad_before[0];
    sources_.push_back(staging_.offset_of({row, i[1] * window.dilations[1] - window.pad_before[1]}) * element_bytes_);
  });
}

// To the block kernel each row of the plane is a pixel, and each column a channel with the same weights as the others.
void PlaneConv::operator()(const void* x, const void* weight, const void* bias, void* y,
                           const Epilogue& epilogue) const {
  const int64_t taps = window_.kernel.count();
  const int64_t width = window_.output[1];
  const int64_t count = window_.output.count();
  parallel_for(batch_ * channels_, grain_of(count * taps / 4), [&](int64_t begin, int64_t end) {
    const Scratch padded(staging_.scratch_bytes());
    const Scratch weights(taps * ChannelBlock::kStrip * element_bytes_);
    const Scratch biases(width * element_bytes_);
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t channel = plane % channels_;
      repeat_weight_(skip_bytes(weight, channel * taps * element_bytes_), weights.data());
      if (bias != nullptr) repeat_bias_(skip_bytes(bias, channel * element_bytes_), biases.data());
      const auto convolve = [&](const void* staged_x, void* result) {
        for (int64_t next = 0; next < window_.output[0]; next += ChannelBlock::kPixels) {
          const int64_t top = std::min(next, window_.output[0] - ChannelBlock::kPixels);  // The last block overlaps.
          kernel_.run({.x = skip_bytes(staged_x, top * window_.strides[0] * staging_.strides()[1] * element_bytes_),
                       .sources = sources_.data(),
                       .runs = taps,
                       .channels = width,
                       .weights = weights.data(),
                       .bias = bias != nullptr ? biases.data() : nullptr,
                       .pixels = ChannelBlock::kPixels,
                       .y = skip_bytes(result, top * width * element_bytes_)});
        }
      };
      staging_.run(skip_bytes(x, plane * window_.input.count() * element_bytes_),
                   skip_bytes(y, plane * count * element_bytes_), padded.data(), convolve);
      epilogue.apply(y, element_bytes_, plane * count, count);
    }
  });
}

}  // namespace milrun::tuned
