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

// For tiles at the edges. `sums` is [rows, width].
template <class T>
HWY_NOINLINE void store_part(const ProductTile& tile, int64_t column, const T* sums, int64_t width) {
  const Tag<T> d;
  for (int row = 0; row < tile.rows; ++row) {
    T* y = static_cast<T*>(tile.y[row]);
    const T* addend = tile.accumulates ? y : static_cast<const T*>(tile.bias);
    for_each_vector<T>(column, std::min(column + width, tile.columns),
                       [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
                         const auto sum = hn::LoadU(d, sums + row * width + i - column);
                         extent.store(addend != nullptr ? hn::Add(sum, extent.load(d, addend + i)) : sum, y + i);
                       });
  }
}

// Each sum takes its terms in order from zero, so it is the same in a block of any shape.
template <class T, class Weight, int kRows, int kVectors>
HWY_NOINLINE void multiply_block(const ProductTile& tile, int64_t column) {
  const Tag<T> d;
  const int64_t panel_stride = tile.panel_stride_bytes / sizeof(Weight);
  const Weight* weights = static_cast<const Weight*>(tile.panels) + column / kPanelWidth<T> * panel_stride;
  uintptr_t upcoming = tile.upcoming + column / kPanelWidth<T> * tile.panel_stride_bytes;
  Vector<T> sums[kRows][kVectors];
  MILRUN_UNROLL for (auto& row : sums) MILRUN_UNROLL for (auto& sum : row) sum = hn::Zero(d);

  for (const Segment& segment : tile.segments) {
    const T* x[kRows];
    MILRUN_UNROLL for (int r = 0; r < kRows; ++r) x[r] = static_cast<const T*>(tile.x[r]);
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
    int64_t k = segment.offset;
    const int64_t end = k + segment.length;
    if constexpr (kRows > 2 && kVectors == 2 && HWY_TARGET != HWY_SSE2) {
      for (; k + 4 <= end; k += 4, upcoming += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        MILRUN_UNROLL for (int i = 0; i < 4; ++i) add_term(k + i);
      }
    }
    for (; k < end; ++k) add_term(k);
  }

  constexpr int64_t kWidth = kVectors * kLanes<T>;
  if (tile.rows < kRows || column + kWidth > tile.columns) {
    T spilled[kRows * kWidth];
    MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
      MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d, spilled + r * kWidth + v * kLanes<T>);
    }
    return store_part(tile, column, spilled, kWidth);
  }
  const bool accumulates = tile.accumulates;
  const T* bias = static_cast<const T*>(tile.bias);
  MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
    T* y = static_cast<T*>(tile.y[r]);
    const T* addend = accumulates ? y : bias;
    MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t i = column + v * kLanes<T>;
      hn::StoreU(addend != nullptr ? hn::Add(sums[r][v], hn::LoadU(d, addend + i)) : sums[r][v], d, y + i);
    }
  }
}

template <class T, class Weight>
void multiply_tile(const ProductTile& tile) {
  int64_t column = 0;
  // One row is bound by memory and by latency, and several panels at once help with both.
  for (; tile.rows == 1 && column + 4 * kPanelWidth<T> <= tile.columns; column += 4 * kPanelWidth<T>) {
    multiply_block<T, Weight, 1, 8>(tile, column);
  }
  for (; column < tile.columns; column += kPanelWidth<T>) {
    if (tile.rows <= 2) {
      multiply_block<T, Weight, 2, 2>(tile, column);
    } else if (tile.columns - column <= kLanes<T>) {
      multiply_block<T, Weight, 6, 1>(tile, column);
    } else if (tile.rows <= 4) {
      multiply_block<T, Weight, 4, 2>(tile, column);
    } else {
      multiply_block<T, Weight, 6, 2>(tile, column);
    }
  }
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
