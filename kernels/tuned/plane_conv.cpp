#include "kernels/tuned/plane_conv.h"

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {

bool PlaneConv::suits(const Window& window, Layouts layouts) {
  return layouts.x == Layout::kChannelsFirst && layouts.y == Layout::kChannelsFirst && window.rank() == 2 &&
         window.strides[1] == 1 && window.output[0] >= 7 && window.output[1] >= 32;
}

PlaneConv::PlaneConv(int64_t batch, int64_t channels, const Window& window, DType dtype)
    : batch_(batch),
      channels_(channels),
      window_(window),
      element_bytes_(byte_size(dtype, 1)),
      staging_(Shape{1, 1}.joined(window.input), Shape{1, 1}.joined(window.output), ImageStaging::Reach::of(window), 0,
               {}, dtype),
      kernel_(Channelwise::line_kernel(Channelwise::Kind::kConvolution, dtype)),
      taps_(Channelwise::tap_offsets(window, staging_)),
      repeat_weight_({std::ssize(taps_), window.output[1]}, {{1, 0}}, {{window.output[1], 1}}, element_bytes_),
      repeat_bias_({window.output[1]}, {{0}}, {{1}}, element_bytes_) {}

// To the line kernel each row of the plane is a pixel, and each column a channel with the same weights as the others.
void PlaneConv::operator()(const void* x, const void* weight, const void* bias, void* y,
                           const Epilogue& epilogue) const {
  const int64_t taps = std::ssize(taps_);
  const int64_t width = window_.output[1];
  const int64_t count = window_.output.count();
  parallel_for(batch_ * channels_, grain_of(count * taps / 4), [&](int64_t begin, int64_t end) {
    const Scratch padded(staging_.scratch_bytes());
    const Scratch weights(taps * width * element_bytes_);
    const Scratch biases(width * element_bytes_);
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t channel = plane % channels_;
      repeat_weight_(skip_bytes(weight, channel * taps * element_bytes_), weights.data());
      if (bias != nullptr) repeat_bias_(skip_bytes(bias, channel * element_bytes_), biases.data());
      const auto convolve = [&](const void* staged_x, void* result) {
        kernel_({staged_x, window_.strides[0] * staging_.strides()[1], window_.output[0], width, taps_, weights.data(),
                 bias != nullptr ? biases.data() : nullptr, nullptr, result});
      };
      staging_.run(skip_bytes(x, plane * window_.input.count() * element_bytes_),
                   skip_bytes(y, plane * count * element_bytes_), padded.data(), convolve);
      epilogue.apply(y, element_bytes_, plane * count, count);
    }
  });
}

}  // namespace milrun::tuned
