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

// For tiles at the edges. `sums` is [rows, width].
template <class T>
HWY_NOINLINE void store_part(const ProductTile& tile, int64_t column, const T* sums, int64_t width) {
  const Tag<T> d;
  for (int row = 0; row < tile.rows; ++row) {
    T* y = static_cast<T*>(tile.y[row]);
    const T* addend = tile.accumulates ? y : static_cast<const T*>(tile.bias);
    const T* sum = sums + row * width;
    const int64_t end = std::min(column + width, tile.columns);
    int64_t i = column;
    for (; i + kLanes<T> <= end; i += kLanes<T>, sum += kLanes<T>) {
      hn::StoreU(addend != nullptr ? hn::Add(hn::LoadU(d, sum), hn::LoadU(d, addend + i)) : hn::LoadU(d, sum), d,
                 y + i);
    }
    for (; i < end; ++i, ++sum) y[i] = addend != nullptr ? *sum + addend[i] : *sum;
  }
}

// Each sum takes its terms in order from zero, so it is the same in a block of any shape.
template <class T, class Weight, int kRows, int kVectors>
HWY_INLINE void sum_terms(const ProductTile& tile, int64_t panel, Vector<T> (&sums)[kRows][kVectors]) {
  const Tag<T> d;
  const int64_t panel_stride = tile.panel_stride_bytes / sizeof(Weight);
  const Weight* weights = static_cast<const Weight*>(tile.panels) + panel * panel_stride;
  uintptr_t upcoming = tile.upcoming + panel * tile.panel_stride_bytes;
  const T* x[kRows];
  MILRUN_UNROLL for (int r = 0; r < kRows; ++r) x[r] = static_cast<const T*>(tile.x[r]);
  MILRUN_UNROLL for (auto& row : sums) MILRUN_UNROLL for (auto& sum : row) sum = hn::Zero(d);
  const auto add_term = [&](int64_t k) MILRUN_INLINE_LAMBDA {
    Vector<T> w[kVectors];
    MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
      w[v] = load_widened(d, weights + v / 2 * panel_stride + v % 2 * kLanes<T>);
    }
    MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vector<T> factor = hn::Set(d, x[r][k]);
      MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, w[v], sums[r][v]);
    }
    weights += kPanelWidth<T>;
  };
  for (const Segment& segment : tile.segments) {
    int64_t k = segment.offset;
    const int64_t end = k + segment.length;
    if constexpr (kRows > 2 && kVectors == 2 && HWY_TARGET != HWY_SSE2) {
      for (; k + 4 <= end; k += 4, upcoming += 64) {
        prefetch(upcoming);
        MILRUN_UNROLL for (int i = 0; i < 4; ++i) add_term(k + i);
      }
    }
    for (; k < end; ++k) add_term(k);
  }
}

// The blocks that start in [first, last).
template <class T, class Weight, int kRows, int kVectors>
HWY_NOINLINE void multiply_blocks(const ProductTile& tile, int64_t first, int64_t last) {
  const Tag<T> d;
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  for (int64_t column = first; column < last; column += kWidth) {
    if (tile.y_is_cold) {
      MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
        const uintptr_t y = reinterpret_cast<uintptr_t>(tile.y[r]) + column * sizeof(T);
        prefetch(y);
        prefetch(y + tile.to_companion_bytes);
      }
    }
    Vector<T> sums[kRows][kVectors];
    sum_terms<T, Weight>(tile, static_cast<uint64_t>(column) / kPanelWidth<T>, sums);

    const auto store_rows = [&](const auto& finished) MILRUN_INLINE_LAMBDA {
      MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
        T* y = static_cast<T*>(tile.y[r]) + column;
        MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
          hn::StoreU(finished(sums[r][v], y, v * kLanes<T>), d, y + v * kLanes<T>);
        }
      }
    };
    if (tile.rows < kRows || column + kWidth > tile.columns) {
      T spilled[kRows * kWidth];
      MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
        MILRUN_UNROLL for (int v = 0; v < kVectors; ++v)
            hn::StoreU(sums[r][v], d, spilled + r * kWidth + v * kLanes<T>);
      }
      store_part(tile, column, spilled, kWidth);
    } else if (tile.accumulates) {
      store_rows([&](Vector<T> sum, const T* y, int64_t i)
                     MILRUN_INLINE_LAMBDA { return hn::Add(sum, hn::LoadU(d, y + i)); });
    } else if (tile.bias != nullptr) {
      const T* bias = static_cast<const T*>(tile.bias) + column;
      store_rows([&](Vector<T> sum, const T*, int64_t i)
                     MILRUN_INLINE_LAMBDA { return hn::Add(sum, hn::LoadU(d, bias + i)); });
    } else {
      store_rows([&](Vector<T> sum, const T*, int64_t) MILRUN_INLINE_LAMBDA { return sum; });
    }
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
  (tile.rows <= 4 ? multiply_blocks<T, Weight, 4, 2> : multiply_blocks<T, Weight, 6, 2>)(tile, 0, by_pairs);
  if (by_pairs < tile.columns) multiply_blocks<T, Weight, 6, 1>(tile, by_pairs, tile.columns);
}

}  // namespace

TileKernel find_tile_kernel(DType dtype, DType panel_dtype) {
  if (dtype == kFp64) return {multiply_tile<double, double>, kPanelWidth<double>};
  return {panel_dtype == kFp16 ? multiply_tile<float, hwy::float16_t> : multiply_tile<float, float>,
          kPanelWidth<float>};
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
