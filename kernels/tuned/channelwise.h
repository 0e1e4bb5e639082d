#pragma once

#include <vector>

#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/image.h"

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

  int64_t scratch_bytes() const { return staging_.scratch_bytes(); }
  // The epilogue sees y with its channels last. Only a convolution has a weight, and maybe a bias.
  void operator()(const void* x, const void* weight, const void* bias, void* y, void* scratch,
                  const Epilogue& epilogue) const;

  // One line of results, along the last spatial axis.
  struct Line {
    const void* x;
    int64_t x_step;
    int64_t pixels;
    int64_t channels;
    std::span<const int64_t> taps;
    const void* weights;  // [taps, channels]
    const void* bias;
    const double* divisors;  // One for each pixel.
    void* y;
  };
  using LineKernel = void (*)(const Line& line);
  static LineKernel line_kernel(Kind kind, DType dtype);
  // Where in the staged x the taps of the first window lie.
  static std::vector<int64_t> tap_offsets(const Window& window, const ImageStaging& staging);

 private:
  ImageStaging staging_;
  LineKernel kernel_;
  int64_t element_bytes_;
  int64_t channels_;
  Shape sizes_;  // The batch and the result's spatial axes.
  std::array<Shape, 1> x_strides_;
  std::vector<int64_t> taps_;
  std::vector<double> divisors_;  // For one image.
  ViewCopy transpose_weight_;
};

}  // namespace milrun::tuned
