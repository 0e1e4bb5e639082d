#include "kernels/tuned/channelwise.h"

#include "kernels/tuned/grid.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Kind = Channelwise::Kind;

// Enough pixels at once to hide the latency of a step. Most networks have widths that are multiples of 7.
constexpr int kPixels = 7;

template <class T, Kind kKind>
void run_line(const Channelwise::Line& given) {
  using V = Vector<T>;
  const Tag<T> d;
  const Channelwise::Line line = given;
  const T* bias = static_cast<const T*>(line.bias);
  for (int64_t first = 0; first < line.pixels; first += kPixels) {
    const int64_t count = std::min<int64_t>(kPixels, line.pixels - first);
    const T* x[kPixels];  // The last pixel stands in for any that are missing.
    MILRUN_UNROLL for (int p = 0; p < kPixels; ++p) {
      x[p] = static_cast<const T*>(line.x) + (first + std::min<int64_t>(p, count - 1)) * line.x_step;
    }
    for_each_vector<T>(0, line.channels, [&](int64_t channel, auto extent) MILRUN_INLINE_LAMBDA {
      V totals[kPixels];
      const V start =
          bias != nullptr ? extent.load(d, bias + channel) : splat<V>(kKind == Kind::kMaximum ? -kInfinity<T> : 0);
      MILRUN_UNROLL for (V& total : totals) total = start;
      int64_t weight_position = channel;
      for (const int64_t tap : line.taps) {
        const V weight =
            kKind == Kind::kConvolution ? extent.load(d, static_cast<const T*>(line.weights) + weight_position) : start;
        weight_position += line.channels;
        MILRUN_UNROLL for (int p = 0; p < kPixels; ++p) {
          const V value = extent.load(d, x[p] + (tap + channel));
          if constexpr (kKind == Kind::kConvolution) totals[p] = hn::MulAdd(value, weight, totals[p]);
          if constexpr (kKind == Kind::kMaximum) totals[p] = maximum(totals[p], value);
          if constexpr (kKind == Kind::kMean) totals[p] = hn::Add(totals[p], value);
        }
      }
      T* y = static_cast<T*>(line.y) + first * line.channels + channel;
      MILRUN_UNROLL for (int p = 0; p < kPixels; ++p, y += line.channels) {
        if (p == count) break;
        extent.store(kKind == Kind::kMean ? hn::Div(totals[p], splat<V>(line.divisors[first + p])) : totals[p], y);
      }
    });
  }
}

template <class T>
Channelwise::LineKernel line_kernel(Kind kind) {
  if (kind == Kind::kConvolution) return run_line<T, Kind::kConvolution>;
  return kind == Kind::kMaximum ? run_line<T, Kind::kMaximum> : run_line<T, Kind::kMean>;
}

}  // namespace

Channelwise::LineKernel find_line_kernel(Kind kind, DType dtype) {
  return dtype == kFp32 ? line_kernel<float>(kind) : line_kernel<double>(kind);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(find_line_kernel);

// A pool's window has no dilation.
double cells_inside(const Window& window, const Index& output) {
  int64_t cells = 1;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t first = output[axis] * window.strides[axis] - window.pad_before[axis];
    cells *=
        std::max<int64_t>(std::min(first + window.kernel[axis], window.input[axis]) - std::max<int64_t>(first, 0), 0);
  }
  return static_cast<double>(cells);
}

}  // namespace

Channelwise::LineKernel Channelwise::line_kernel(Kind kind, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_line_kernel)(kind, dtype);
}

std::vector<int64_t> Channelwise::tap_offsets(const Window& window, const ImageStaging& staging) {
  std::vector<int64_t> offsets;
  for_each_index(window.kernel, [&](Index tap) {
    for (int axis = 0; axis < window.rank(); ++axis) {
      tap[axis] = tap[axis] * window.dilations[axis] - window.pad_before[axis];
    }
    offsets.push_back(staging.offset_of(tap));
  });
  return offsets;
}

Channelwise::Channelwise(Kind kind, int64_t batch, int64_t channels, const Window& window, Layouts layouts, DType dtype)
    : staging_(Shape{batch, channels}.joined(window.input), Shape{batch, channels}.joined(window.output),
               ImageStaging::Reach::of(window), kind == Kind::kMaximum ? -std::numeric_limits<double>::infinity() : 0,
               layouts, dtype),
      kernel_(line_kernel(kind, dtype)),
      element_bytes_(byte_size(dtype, 1)),
      channels_(channels),
      sizes_(window.output.inserted(0, batch)),
      x_strides_{staging_.strides()},
      taps_(tap_offsets(window, staging_)) {
  for (int axis = 0; axis < window.rank(); ++axis) x_strides_[0][axis + 1] *= window.strides[axis];
  const int64_t taps = std::ssize(taps_);
  if (kind == Kind::kConvolution)
    transpose_weight_ = ViewCopy({taps, channels}, {{1, taps}}, {{channels, 1}}, element_bytes_);
  if (kind == Kind::kMean) divisors_.assign(window.output.count(), static_cast<double>(taps));
  if (kind == Kind::kMeanOfInside) {
    for_each_index(window.output, [&](const Index& output) { divisors_.push_back(cells_inside(window, output)); });
  }
}

void Channelwise::operator()(const void* x, const void* weight, const void* bias, void* y, void* scratch,
                             const Epilogue& epilogue) const {
  const Scratch weights(weight != nullptr ? taps_.size() * channels_ * element_bytes_ : 0);
  if (weight != nullptr) transpose_weight_(weight, weights.data());
  const int64_t pixels = sizes_[-1];
  const int64_t length = pixels * channels_;
  staging_.run(x, y, scratch, [&](const void* staged_x, void* staged_y) {
    parallel_for(sizes_.count() / pixels, grain_of(length * std::ssize(taps_) / 4), [&](int64_t begin, int64_t end) {
      Cursor start(sizes_, x_strides_, sizes_.rank() - 1, begin);
      for (int64_t line = begin; line < end; ++line, start.advance()) {
        kernel_({skip_bytes(staged_x, start[0] * element_bytes_), x_strides_[0][-1], pixels, channels_, taps_,
                 weights.data(), bias, divisors_.empty() ? nullptr : &divisors_[line * pixels % divisors_.size()],
                 skip_bytes(staged_y, line * length * element_bytes_)});
        epilogue.apply(staged_y, element_bytes_, line * length, length);
      }
    });
  });
}

}  // namespace milrun::tuned
#endif
