#include "kernels/tuned/channel_block.h"

#include <algorithm>

#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/channel_block.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Fold = ChannelKernel::Fold;
constexpr int kPixels = ChannelBlock::kPixels;

template <class T, Fold kFold, int kTaps, int kStride, class Extent>
HWY_INLINE void fold_vector(const ChannelBlock& block, int64_t channel, Extent extent) {
  using V = Vector<T>;
  const Tag<T> d;
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  V totals[kPixels];
  const V start = block.bias != nullptr ? extent.load(d, static_cast<const T*>(block.bias) + channel)
                                        : splat<V>(kFold == Fold::kMaximum ? -kInfinity<T> : 0);
  MILRUN_UNROLL for (V& total : totals) total = start;
  const T* x = displaced(static_cast<const T*>(block.x), channel * sizeof(T));
  int64_t weight_position = channel;
  for (const uintptr_t* run = block.sources; run != block.sources + block.runs * kSpan; run += kSpan) {
    V weights[kTaps];
    MILRUN_UNROLL for (V& weight : weights) {
      if constexpr (kFold == Fold::kWeightedSum)
        weight = extent.load(d, static_cast<const T*>(block.weights) + weight_position);
      weight_position += block.channels;
    }
    MILRUN_UNROLL for (int source = 0; source < kSpan; ++source) {
      const V value = extent.load(d, displaced(x, run[source]));
      MILRUN_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
        if (source < tap || (source - tap) % kStride != 0 || (source - tap) / kStride >= kPixels) continue;
        V& total = totals[(source - tap) / kStride];
        if constexpr (kFold == Fold::kWeightedSum) total = hn::MulAdd(value, weights[tap], total);
        if constexpr (kFold == Fold::kMaximum) total = maximum(total, value);
        if constexpr (kFold == Fold::kMean) total = hn::Add(total, value);
      }
    }
  }
  const auto real = [&](int p) { return std::min<int64_t>(p, block.pixels - 1); };
  if constexpr (kFold == Fold::kMean) {
    MILRUN_UNROLL for (int p = 0; p < kPixels; ++p) totals[p] = hn::Div(totals[p], splat<V>(block.divisors[real(p)]));
  }
  T* y = static_cast<T*>(block.y) + channel;
  apply_inline(block.stages, totals, [&](int p) MILRUN_INLINE_LAMBDA {
    return extent.load(d, displaced(y + real(p) * block.channels, block.to_addend_bytes));
  });
  MILRUN_UNROLL for (int p = 0; p < kPixels; ++p) {
    if (p < block.pixels) extent.store(totals[p], y + p * block.channels);
  }
}

template <class T, Fold kFold, int kTaps, int kStride>
void fold_block(const ChannelBlock& given) {
  const ChannelBlock block = given;
  for_each_vector<T>(0, block.channels, [&](int64_t channel, auto extent) MILRUN_INLINE_LAMBDA {
    fold_vector<T, kFold, kTaps, kStride>(block, channel, extent);
  });
}

template <class T, Fold kFold, int kTaps = 1, int kStride = 1>
constexpr ChannelKernel kKernel{fold_block<T, kFold, kTaps, kStride>, kTaps, kStride};

template <class T>
ChannelKernel kernel_for(Fold fold, int64_t width, int64_t stride) {
  if (fold == Fold::kMaximum) return kKernel<T, Fold::kMaximum>;
  if (fold == Fold::kMean) return kKernel<T, Fold::kMean>;
  if constexpr (sizeof(T) == 4 && HWY_TARGET != HWY_SSE2) {
    if (width == 3 && stride == 1) return kKernel<T, Fold::kWeightedSum, 3, 1>;
    if (width == 3 && stride == 2) return kKernel<T, Fold::kWeightedSum, 3, 2>;
    if (width == 5 && stride == 1) return kKernel<T, Fold::kWeightedSum, 5, 1>;
    if (width == 7 && stride == 1) return kKernel<T, Fold::kWeightedSum, 7, 1>;
  }
  return kKernel<T, Fold::kWeightedSum>;
}

}  // namespace

ChannelKernel find_channel_kernel(Fold fold, DType dtype, int64_t width, int64_t stride) {
  return dtype == kFp32 ? kernel_for<float>(fold, width, stride) : kernel_for<double>(fold, width, stride);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_channel_kernel);

ChannelKernel ChannelKernel::find(Fold fold, DType dtype, int64_t width, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_channel_kernel)(fold, dtype, width, stride);
}

}  // namespace milrun::tuned
#endif
