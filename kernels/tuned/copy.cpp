#include "kernels/tuned/copy.h"

#include <cstring>

#include "kernels/tuned/grid.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/copy.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Plane = ViewCopy::Plane;

template <class T>
void copy_elements(const Plane& plane, const void* source, void* target) {
  const Plane p = plane;
  for (int64_t row = 0; row < p.rows; ++row) {
    const T* x = static_cast<const T*>(source) + row * p.source_row_stride;
    T* y = static_cast<T*>(target) + row * p.target_row_stride;
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < p.columns; ++i) {
      std::memcpy(y + i * p.target_column_stride, x + i * p.source_column_stride, sizeof(T));
    }
  }
}

// Rows of at least one vector. The last vector overlaps the one before it, which saves a tail.
template <class T, int kSourceStride>
void copy_rows(const Plane& plane, const void* source, void* target) {
  const Plane p = plane;
  const Tag<T> d;
  for (int64_t row = 0; row < p.rows; ++row) {
    const T* x = static_cast<const T*>(source) + row * p.source_row_stride;
    T* y = static_cast<T*>(target) + row * p.target_row_stride;
    const auto read = [&](int64_t i) MILRUN_INLINE_LAMBDA {
      if constexpr (kSourceStride == 1) return hn::LoadU(d, x + i);
      if constexpr (kSourceStride == -1) return hn::Reverse(d, hn::LoadU(d, x - i - (kLanes<T> - 1)));
      T value;
      std::memcpy(&value, x, sizeof(T));
      return hn::Set(d, value);
    };
    const int64_t last = p.columns - kLanes<T>;
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < last; i += kLanes<T>) hn::StoreU(read(i), d, y + i);
    hn::StoreU(read(last), d, y + last);
  }
}

template <class T>
using TransposeTag = hn::CappedTag<T, 32 / sizeof(T)>;
template <class T>
constexpr int64_t kBlockRows = 16 / sizeof(T);
template <class T>
constexpr int64_t kBlockColumns = hn::MaxLanes(TransposeTag<T>());

// Shuffles are cheap only within 128 bits, so each half of a vector transposes a square of its own.
template <class T>
HWY_INLINE void transpose_block(const T* x, int64_t x_stride, T* y, int64_t y_stride) {
  constexpr int kSide = kBlockRows<T>;
  const TransposeTag<T> d;
  const hn::Full128<T> half;
  hn::Vec<decltype(d)> v[kSide];
  MILRUN_UNROLL for (int i = 0; i < kSide; ++i) {
    if constexpr (kBlockColumns<T> == kSide) {
      v[i] = hn::LoadU(d, x + i * x_stride);
    } else {
      v[i] = hn::Combine(d, hn::LoadU(half, x + (i + kSide) * x_stride), hn::LoadU(half, x + i * x_stride));
    }
  }
  MILRUN_UNROLL for (int step = 1; step < kSide; step *= 2) {
    hn::Vec<decltype(d)> shuffled[kSide];
    MILRUN_UNROLL for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
    MILRUN_UNROLL for (int i = 0; i < kSide; ++i) v[i] = shuffled[i];
  }
  MILRUN_UNROLL for (int i = 0; i < kSide; ++i) hn::StoreU(v[i], d, y + i * y_stride);
}

// What a column of blocks reads: runs too many and too short for the processor to fetch ahead by itself.
template <class T>
HWY_INLINE void prefetch_runs(const T* x, int64_t stride, int64_t length) {
  for (int64_t run = 0; run < kBlockColumns<T>; ++run) {
    for (int64_t i = 0; i < length; i += 64 / sizeof(T)) __builtin_prefetch(x + run * stride + i, 0, 2);
  }
}

// Finishes each cache line of x before it moves on. Blocks at the edges overlap their neighbours.
template <class T>
HWY_NOINLINE void transpose_tile(const T* x, int64_t x_stride, T* y, int64_t y_stride, int64_t rows, int64_t columns) {
  const bool runs_are_pages_apart = x_stride * static_cast<int64_t>(sizeof(T)) >= 4096;
  for (int64_t j = 0; j < columns; j += kBlockColumns<T>) {
    const int64_t column = std::min(j, columns - kBlockColumns<T>);
    const int64_t next = std::min(j + kBlockColumns<T>, columns - kBlockColumns<T>);
    if (runs_are_pages_apart && next > column) prefetch_runs(x + next * x_stride, x_stride, rows);
    for (int64_t i = 0; i < rows; i += kBlockRows<T>) {
      const int64_t row = std::min(i, rows - kBlockRows<T>);
      transpose_block(x + row + column * x_stride, x_stride, y + row * y_stride + column, y_stride);
    }
  }
}

// The source is contiguous down the rows, the target along them.
template <class T>
void transpose(const Plane& plane, const void* source, void* target) {
  const Plane p = plane;
  if (p.rows < kBlockRows<T> || p.columns < kBlockColumns<T>) return copy_elements<T>(plane, source, target);
  // Target rows this far apart share a few sets of the cache, and would evict each other half written. They are
  // gathered in a buffer, and written in long runs.
  constexpr int64_t kBufferRows = 32;
  constexpr int64_t kBufferColumns = 1024 / sizeof(T);
  constexpr int64_t kBufferStride = kBufferColumns + 64 / sizeof(T);
  alignas(64) T buffer[kBufferRows * kBufferStride];
  const bool rows_collide = p.target_row_stride * sizeof(T) % 1024 == 0 && p.columns >= 64;
  const int64_t tile_rows = rows_collide || sizeof(T) == 8 ? kBufferRows : 64;
  const int64_t tile_columns = rows_collide ? kBufferColumns : tile_rows;
  for (int64_t i = 0; i < p.rows; i += tile_rows) {
    const int64_t top = std::min(i, p.rows - kBlockRows<T>);
    const int64_t rows = std::min(tile_rows, p.rows - top);
    for (int64_t j = 0; j < p.columns; j += tile_columns) {
      const int64_t left = std::min(j, p.columns - kBlockColumns<T>);
      const int64_t columns = std::min(tile_columns, p.columns - left);
      const T* x = static_cast<const T*>(source) + top + left * p.source_column_stride;
      T* y = static_cast<T*>(target) + top * p.target_row_stride + left;
      if (rows_collide && columns >= kLanes<T>) {
        transpose_tile(x, p.source_column_stride, buffer, kBufferStride, rows, columns);
        copy_rows<T, 1>({rows, columns, kBufferStride, 1, p.target_row_stride, 1}, buffer, y);
      } else {
        transpose_tile(x, p.source_column_stride, y, p.target_row_stride, rows, columns);
      }
    }
  }
}

template <class T>
ViewCopy::PlaneKernel kernel_for(const Plane& plane) {
  if (plane.target_column_stride != 1) return copy_elements<T>;
  if (plane.columns >= kLanes<T>) {
    if (plane.source_column_stride == 1) return copy_rows<T, 1>;
    if (plane.source_column_stride == 0) return copy_rows<T, 0>;
    if (plane.source_column_stride == -1) return copy_rows<T, -1>;
  }
  return plane.source_row_stride == 1 ? transpose<T> : copy_elements<T>;
}

}  // namespace

void copy_words(const void* source, void* target, int64_t count) { copy_rows<uint32_t, 1>({1, count}, source, target); }

ViewCopy::PlaneKernel find_plane_kernel(const Plane& plane, int64_t element_bytes) {
  if (element_bytes == 2) return kernel_for<uint16_t>(plane);
  return element_bytes == 4 ? kernel_for<uint32_t>(plane) : kernel_for<uint64_t>(plane);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_plane_kernel);
HWY_EXPORT(copy_words);

ViewCopy::ViewCopy(const Shape& sizes, const Strided& source, const Strided& target, int64_t element_bytes)
    : element_bytes_(element_bytes),
      source_offset_(source.offset),
      target_offset_(target.offset),
      outer_sizes_(sizes),
      outer_strides_{source.strides, target.strides} {
  if (sizes.count() == 0) return;
  merge_axes(outer_sizes_, outer_strides_);
  const auto take_axis = [&](int axis, int64_t& size, int64_t& source_stride, int64_t& target_stride) {
    size = outer_sizes_[axis];
    source_stride = outer_strides_[0][axis];
    target_stride = outer_strides_[1][axis];
    outer_sizes_ = outer_sizes_.erased(axis);
    for (Shape& strides : outer_strides_) strides = strides.erased(axis);
  };
  const auto contiguous_or_last = [](const Shape& strides) {
    return std::min(static_cast<int>(std::ranges::find(strides, 1) - strides.begin()), strides.rank() - 1);
  };
  take_axis(contiguous_or_last(outer_strides_[1]), plane_.columns, plane_.source_column_stride,
            plane_.target_column_stride);
  if (outer_sizes_.rank() > 0) {
    take_axis(contiguous_or_last(outer_strides_[0]), plane_.rows, plane_.source_row_stride, plane_.target_row_stride);
  }
  // Too few columns for vectors: the scalar loop should at least be the long one.
  if (plane_.columns < 4 && plane_.rows > plane_.columns) {
    std::swap(plane_.rows, plane_.columns);
    std::swap(plane_.source_row_stride, plane_.source_column_stride);
    std::swap(plane_.target_row_stride, plane_.target_column_stride);
  }
  kernel_ = HWY_DYNAMIC_DISPATCH(find_plane_kernel)(plane_, element_bytes);
}

void ViewCopy::operator()(const void* source, void* target) const {
  if (kernel_ == nullptr) return;
  source = skip_bytes(source, source_offset_ * element_bytes_);
  target = skip_bytes(target, target_offset_ * element_bytes_);
  const bool is_contiguous = plane_.rows == 1 && plane_.source_column_stride == 1 && plane_.target_column_stride == 1;
  parallel_for_outer(outer_sizes_.count(), grain_of(plane_.rows * plane_.columns), [&](int64_t begin, int64_t end) {
    Cursor outer(outer_sizes_, outer_strides_, outer_sizes_.rank(), begin);
    for (int64_t i = begin; i < end; ++i, outer.advance()) {
      const void* x = skip_bytes(source, outer[0] * element_bytes_);
      void* y = skip_bytes(target, outer[1] * element_bytes_);
      if (is_contiguous) {
        copy_bytes(x, y, plane_.columns * element_bytes_);
        continue;
      }
      parallel_for(plane_.rows, grain_of(plane_.columns), [&](int64_t top, int64_t bottom) {
        Plane part = plane_;
        part.rows = bottom - top;
        kernel_(part, skip_bytes(x, top * part.source_row_stride * element_bytes_),
                skip_bytes(y, top * part.target_row_stride * element_bytes_));
      });
    }
  });
}

void copy_run(const void* source, void* target, int64_t size_bytes) {
  HWY_DYNAMIC_DISPATCH(copy_words)(source, target, size_bytes / 4);
}

void copy_bytes(const void* source, void* target, int64_t size_bytes) {
  parallel_for(size_bytes, kElementsPerThread * sizeof(float), [&](int64_t begin, int64_t end) {
    std::memcpy(skip_bytes(target, begin), skip_bytes(source, begin), end - begin);
  });
}

}  // namespace milrun::tuned
#endif
