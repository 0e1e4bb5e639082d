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
constexpr uint64_t kStrip = ChannelBlock::kStrip;

template <Fold kFold, int kTaps, int kStride, class D, class Extent>
HWY_INLINE void fold_vector(D d, const ChannelBlock& block, int64_t channel, Extent extent) {
  using V = hn::Vec<D>;
  using T = hn::TFromD<D>;
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  V totals[kPixels];
  const V start = block.bias != nullptr ? extent.load(d, static_cast<const T*>(block.bias) + channel)
                                        : splat<V>(kFold == Fold::kMaximum ? -kInfinity<T> : 0);
  MILRUN_UNROLL for (V& total : totals) total = start;
  const T* x = displaced(static_cast<const T*>(block.x), channel * sizeof(T));
  const uint64_t strip = (channel + hn::MaxLanes(d) - 1) / kStrip;
  const int64_t strip_start = std::min<int64_t>(strip * kStrip, std::max<int64_t>(block.channels - kStrip, 0));
  int64_t weight_position = strip * block.strip_stride + channel - strip_start;
  for (const uintptr_t* run = block.sources; run != block.sources + block.runs * kSpan; run += kSpan) {
    V weights[kTaps];
    MILRUN_UNROLL for (V& weight : weights) {
      if constexpr (kFold == Fold::kWeightedSum)
        weight = hn::LoadU(d, static_cast<const T*>(block.weights) + weight_position);
      weight_position += kStrip;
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

// The processor does not foresee so many short runs.
HWY_INLINE void fetch_next(const ChannelBlock& block, int64_t sources, int64_t offset_bytes) {
  const auto* x = static_cast<const std::byte*>(block.x);
  for (int64_t i = sources - block.fresh_sources; i < sources; ++i)
    __builtin_prefetch(displaced(x, block.sources[i] + block.to_next_bytes + offset_bytes), 0, 2);
}

// The channels fill a vector of `D`. The last one overlaps the one before it.
template <class D, Fold kFold, int kTaps, int kStride>
void fold_block(const ChannelBlock& given) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const ChannelBlock block = given;
  for (int64_t channel = 0; channel < block.channels; channel += kWidth) {
    if (const int64_t offset_bytes = channel * sizeof(hn::TFromD<D>); offset_bytes % 64 == 0)
      fetch_next(block, block.runs * ((kPixels - 1) * kStride + kTaps), offset_bytes);
    fold_vector<kFold, kTaps, kStride>(D(), block, std::min(channel, block.channels - kWidth), Whole());
  }
}

template <class T, Fold kFold>
void fold_few_channels(const ChannelBlock& block) {
  fold_vector<kFold, 1, 1>(Tag<T>(), block, 0, Part{static_cast<size_t>(block.channels)});
}

template <class D, Fold kFold, int kTaps = 1, int kStride = 1>
constexpr ChannelKernel kKernel{fold_block<D, kFold, kTaps, kStride>, kTaps, kStride};

template <class T, Fold kFold>
ChannelKernel kernel_for(int64_t channels, int64_t width, int64_t stride) {
  using D = Tag<T>;
  if constexpr (sizeof(T) == 4 && HWY_TARGET != HWY_SSE2) {
    const auto is_made_of = [&](int taps, int step) { return width % taps == 0 && stride == step; };
    if constexpr (kFold == Fold::kWeightedSum) {
      const bool fills_128_bits = channels >= 4;
      if (fills_128_bits && channels < kLanes<T> && is_made_of(3, 1)) return kKernel<hn::Full128<T>, kFold, 3, 1>;
    }
    if (channels < kLanes<T>) return {fold_few_channels<T, kFold>, 1, 1};
    if constexpr (kFold == Fold::kWeightedSum) {
      if (is_made_of(7, 1)) return kKernel<D, kFold, 7, 1>;
      if (is_made_of(5, 1)) return kKernel<D, kFold, 5, 1>;
      if (is_made_of(5, 2)) return kKernel<D, kFold, 5, 2>;
    }
    if (is_made_of(3, 1)) return kKernel<D, kFold, 3, 1>;
    if (is_made_of(3, 2)) return kKernel<D, kFold, 3, 2>;
  }
  return channels < kLanes<T> ? ChannelKernel{fold_few_channels<T, kFold>, 1, 1} : kKernel<D, kFold>;
}

template <Fold kFold>
ChannelKernel kernel_for(DType dtype, int64_t channels, int64_t width, int64_t stride) {
  return dtype == kFp32 ? kernel_for<float, kFold>(channels, width, stride)
                        : kernel_for<double, kFold>(channels, width, stride);
}

}  // namespace

ChannelKernel find_channel_kernel(Fold fold, DType dtype, int64_t channels, int64_t width, int64_t stride) {
  if (fold == Fold::kMaximum) return kernel_for<Fold::kMaximum>(dtype, channels, width, stride);
  if (fold == Fold::kMean) return kernel_for<Fold::kMean>(dtype, channels, width, stride);
  return kernel_for<Fold::kWeightedSum>(dtype, channels, width, stride);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_channel_kernel);

ChannelKernel ChannelKernel::find(Fold fold, DType dtype, int64_t channels, int64_t width, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_channel_kernel)(fold, dtype, channels, width, stride);
}

}  // namespace milrun::tuned
#endif
