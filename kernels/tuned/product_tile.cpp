#include "kernels/tuned/product_tile.h"

#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/product_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int64_t kPanelWidth = 2 * kLanes<T>;

// Into the second-level cache. The address need not be valid.
HWY_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

// For blocks at the edges. `sums` is [rows, width].
template <class T>
HWY_NOINLINE void store_part(const ProductTile& tile, int64_t n, int64_t column, const T* sums, int64_t width) {
  const Tag<T> d;
  const int64_t count = std::min(width, tile.columns - column);
  if (count < kLanes<T> && tile.stages.count() == 0 && !tile.accumulates && !tile.bias_goes_by_row) {
    const Vector<T> bias =
        tile.bias != nullptr ? hn::LoadN(d, static_cast<const T*>(tile.bias) + column, count) : splat<Vector<T>>(-0.0);
    for (int row = 0; row < tile.rows; ++row) {
      T* y = static_cast<T*>(tile.y[row]) + n * tile.y_step + column;
      store_first(d, hn::Add(hn::LoadU(d, sums + row * width), bias), y, count);
    }
    return;
  }
  for (int row = 0; row < tile.rows; ++row) {
    T* y = static_cast<T*>(tile.y[row]) + n * tile.y_step;
    const T* addend = tile.accumulates ? y : static_cast<const T*>(tile.bias);
    const bool repeats = tile.bias_goes_by_row && !tile.accumulates;
    for_each_vector<T>(column, column + count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      Vector<T> sum[] = {hn::LoadU(d, sums + row * width + (i - column))};
      if (addend != nullptr)
        sum[0] = hn::Add(sum[0], repeats ? hn::Set(d, addend[n * tile.rows + row]) : extent.load(d, addend + i));
      apply_inline(tile.stages, sum,
                   [&](int) MILRUN_INLINE_LAMBDA { return extent.load(d, displaced(y + i, tile.to_companion_bytes)); });
      extent.store(sum[0], y + i);
    });
  }
}

// Each sum takes its terms in order from zero, so it is the same in a block of any shape.
template <class T, class Weight, int kRows, int kVectors>
HWY_INLINE void sum_terms(const ProductTile& tile, int64_t x_offset, int64_t panel, uintptr_t upcoming,
                          Vector<T> (&sums)[kRows * kVectors]) {
  const Tag<T> d;
  const int64_t panel_stride = tile.panel_stride_bytes / sizeof(Weight);
  const Weight* weights = static_cast<const Weight*>(tile.panels) + panel * panel_stride;
  upcoming += panel * tile.upcoming_stride_bytes;
  const T* x[kRows];
  MILRUN_UNROLL for (int r = 0; r < kRows; ++r) x[r] = static_cast<const T*>(tile.x[r]);
  MILRUN_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
  for (const Segment& segment : tile.segments) {
    // Not unrolled: GCC then spills a sum, which costs 6% on Zen 3.
    const int64_t end = x_offset + segment.offset + segment.length;
    for (int64_t k = x_offset + segment.offset; k < end; ++k, weights += kPanelWidth<T>, upcoming += 16) {
      if constexpr (kRows > 2 && kVectors >= 2) prefetch(upcoming);
      if constexpr (kRows > 2 && kVectors == 4) prefetch(upcoming + tile.upcoming_stride_bytes);
      // One row waits for memory.
      if (kRows == 1 && k * kPanelWidth<T> * sizeof(Weight) % 64 == 0) {
        MILRUN_UNROLL for (int v = 0; v < kVectors / 2; ++v)
            __builtin_prefetch(displaced(weights + v * panel_stride, 256));
      }
      Vector<T> w[kVectors];
      MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
        w[v] = load_widened(d, weights + v / 2 * panel_stride + v % 2 * kLanes<T>);
      }
      MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vector<T> factor = hn::Set(d, x[r][k]);
        MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r * kVectors + v] = hn::MulAdd(factor, w[v], sums[r * kVectors + v]);
        }
      }
    }
  }
}

template <class T, int kRows, int kVectors>
HWY_INLINE void store_block(const ProductTile& tile, int64_t n, int64_t column, Vector<T> (&sums)[kRows * kVectors]) {
  const Tag<T> d;
  constexpr int kCount = kRows * kVectors;
  if (tile.rows < kRows || column + kVectors * kLanes<T> > tile.columns) {
    T spilled[kCount * kLanes<T>];
    MILRUN_UNROLL for (int i = 0; i < kCount; ++i) hn::StoreU(sums[i], d, spilled + i * kLanes<T>);
    return store_part(tile, n, column, spilled, kVectors * kLanes<T>);
  }
  T* rows[kRows];
  MILRUN_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = static_cast<T*>(tile.y[r]) + n * tile.y_step + column;
  const auto y = [&](int i) MILRUN_INLINE_LAMBDA { return rows[i / kVectors] + i % kVectors * kLanes<T>; };
  if (tile.accumulates) {
    MILRUN_UNROLL for (int i = 0; i < kCount; ++i) sums[i] = hn::Add(sums[i], hn::LoadU(d, y(i)));
  } else if (tile.bias != nullptr && tile.bias_goes_by_row) {
    const T* bias = static_cast<const T*>(tile.bias) + n * kRows;
    MILRUN_UNROLL for (int i = 0; i < kCount; ++i) sums[i] = hn::Add(sums[i], hn::Set(d, bias[i / kVectors]));
  } else if (tile.bias != nullptr) {
    const T* bias = static_cast<const T*>(tile.bias) + column;
    MILRUN_UNROLL for (int i = 0; i < kCount; ++i) {
      sums[i] = hn::Add(sums[i], hn::LoadU(d, bias + i % kVectors * kLanes<T>));
    }
  }
  apply_inline(tile.stages, sums,
               [&](int i) MILRUN_INLINE_LAMBDA { return hn::LoadU(d, displaced(y(i), tile.to_companion_bytes)); });
  MILRUN_UNROLL for (int i = 0; i < kCount; ++i) hn::StoreU(sums[i], d, y(i));
}

// The blocks that start in [first, last).
template <class T, class Weight, int kRows, int kVectors>
HWY_NOINLINE void multiply_blocks(const ProductTile& tile, int64_t first, int64_t last) {
  uintptr_t upcoming = tile.upcoming;
  for (int64_t n = 0; n < tile.count; ++n) {
    const int64_t x_offset = n * tile.x_step;
    const int64_t y_offset = n * tile.y_step;
    for (int64_t column = first; column < last; column += kVectors * kLanes<T>) {
      if (tile.y_is_cold) {
        MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
          const uintptr_t y = reinterpret_cast<uintptr_t>(tile.y[r]) + (y_offset + column) * sizeof(T);
          prefetch(y);
          prefetch(y + tile.to_companion_bytes);
        }
      }
      Vector<T> sums[kRows * kVectors];
      sum_terms<T, Weight, kRows, kVectors>(tile, x_offset, static_cast<uint64_t>(column) / kPanelWidth<T>, upcoming,
                                            sums);
      store_block<T, kRows, kVectors>(tile, n, column, sums);
    }
    upcoming = std::min(upcoming + tile.upcoming_step_bytes, tile.last_upcoming);
  }
}

template <class T, class Weight>
void multiply_tile(const ProductTile& tile) {
  // One row is bound by memory and by latency, and several panels at once help with both.
  const int64_t by_fours = tile.rows == 1 ? tile.columns - tile.columns % (4 * kPanelWidth<T>) : 0;
  if (by_fours > 0) multiply_blocks<T, Weight, 1, 8>(tile, 0, by_fours);
  if (tile.rows <= 2) return multiply_blocks<T, Weight, 2, 2>(tile, by_fours, tile.columns);
  // A last panel that is at most half full takes one vector.
  const int64_t by_pairs = (tile.columns + kLanes<T> - 1) / kPanelWidth<T> * kPanelWidth<T>;
  int64_t done = 0;
  if constexpr (kIsAvx512) {  // It has the registers for two panels at once.
    done = by_pairs - by_pairs % (2 * kPanelWidth<T>);
    if (done > 0) (tile.rows <= 4 ? multiply_blocks<T, Weight, 4, 4> : multiply_blocks<T, Weight, 6, 4>)(tile, 0, done);
  }
  if (done < by_pairs)
    (tile.rows <= 4 ? multiply_blocks<T, Weight, 4, 2> : multiply_blocks<T, Weight, 6, 2>)(tile, done, by_pairs);
  if (by_pairs < tile.columns) multiply_blocks<T, Weight, 6, 1>(tile, by_pairs, tile.columns);
}

}  // namespace

TileKernel find_tile_kernel(DType dtype, DType panel_dtype) {
  if (dtype == kFp64) return {multiply_tile<double, double>, kPanelWidth<double>};
  if (dtype == kInt32) return {multiply_tile<int32_t, int32_t>, kPanelWidth<int32_t>};
  if (panel_dtype == kFp32) return {multiply_tile<float, float>, kPanelWidth<float>};
  return {multiply_tile<float, hwy::float16_t>, kPanelWidth<float>, kIsAvx512};
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_tile_kernel);

TileKernel tile_kernel(DType dtype, DType panel_dtype) {
  return HWY_DYNAMIC_DISPATCH(find_tile_kernel)(dtype, panel_dtype);
}

}  // namespace milrun::tuned
#endif
