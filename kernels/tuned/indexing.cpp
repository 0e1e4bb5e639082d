#include "kernels/tuned/indexing.h"

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/tuned/convert.h"
#include "kernels/tuned/copy.h"
#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

// Calls `visit(picked, position, in_range)` for the picks [begin, end), in order. With an index per element these are
// elements; otherwise they are rows of `inner` elements. An index out of range is clamped.
template <class Visit>
void for_each_pick(const Indexing& indexing, const int32_t* indices, int64_t begin, int64_t end, const Visit& visit) {
  const int depth = indexing.extents.rank();
  const int64_t* extents = indexing.extents.begin();
  const int64_t columns = indexing.index_per_element ? indexing.inner : 1;
  const int64_t per_slice = indexing.picks * columns;
  const bool wraps = indexing.negative_wraps;
  for (int64_t slice = begin / per_slice; begin < end; ++slice) {
    const int64_t slice_end = std::min(end, (slice + 1) * per_slice);
    const int64_t first_index = indexing.index_per_element ? slice : slice / indexing.outer;
    const int32_t* index = indices + (first_index * per_slice + begin - slice * per_slice) * depth;
    for (int64_t column = begin % columns; begin < slice_end;
         ++begin, column = column + 1 == columns ? 0 : column + 1) {
      int64_t position = slice;
      bool in_range = true;
      for (int axis = 0; axis < depth; ++axis, ++index) {
        int64_t wanted = *index;
        if (static_cast<uint64_t>(wanted) >= static_cast<uint64_t>(extents[axis])) [[unlikely]] {
          if (wanted < 0 && wraps) wanted += extents[axis];
          in_range = in_range && wanted >= 0 && wanted < extents[axis];
          wanted = std::clamp<int64_t>(wanted, 0, extents[axis] - 1);
        }
        position = position * extents[axis] + wanted;
      }
      visit(begin, position * columns + column, in_range);
    }
  }
}

int64_t row_length(const Indexing& indexing) { return indexing.index_per_element ? 1 : indexing.inner; }

int64_t pick_count(const Indexing& indexing) {
  return indexing.batches * indexing.outer * indexing.picks * indexing.inner / row_length(indexing);
}

template <class T, class Combine>
void scatter_elements(const Indexing& indexing, const int32_t* indices, const T* updates, T* y,
                      const Combine& combine) {
  const int64_t length = row_length(indexing);
  if (length == 1) {
    return for_each_pick(indexing, indices, 0, pick_count(indexing),
                         [=](int64_t picked, int64_t position, bool in_range) {
                           if (in_range) y[position] = combine(y[position], updates[picked]);
                         });
  }
  for_each_pick(indexing, indices, 0, pick_count(indexing), [=](int64_t picked, int64_t position, bool in_range) {
    for (int64_t i = 0; in_range && i < length; ++i) {
      y[position * length + i] = combine(y[position * length + i], updates[picked * length + i]);
    }
  });
}

// Integers are combined unsigned, so that they wrap.
template <class T, class Number = T>
void scatter_short_rows(const Indexing& indexing, ScatterMode mode, const int32_t* indices, const void* updates,
                        void* y) {
  const auto run = [&](const auto& combine) {
    scatter_elements(indexing, indices, static_cast<const T*>(updates), static_cast<T*>(y), combine);
  };
  if (mode == ScatterMode::kUpdate) return run([](T, T update) { return update; });
  if (mode == ScatterMode::kAdd) return run([](Number old, Number update) { return old + update; });
  run([mode](T old, T update) -> T {
    if (mode == ScatterMode::kSub) return Number(old) - Number(update);
    if (mode == ScatterMode::kMul) return Number(old) * Number(update);
    if (mode == ScatterMode::kDiv) return old / update;
    if (std::isnan(update)) return update;
    return mode == ScatterMode::kMax ? std::max(old, update) : std::min(old, update);
  });
}

}  // namespace

bool all_in_range(const Indexing& indexing, const int32_t* indices) {
  bool all = true;
  for_each_pick(indexing, indices, 0, pick_count(indexing), [&](int64_t, int64_t, bool in_range) { all &= in_range; });
  return all;
}

void gather(const Indexing& indexing, const void* x, DType x_dtype, const int32_t* indices, void* y, DType dtype) {
  const int64_t length = row_length(indexing);
  const int64_t x_bytes = byte_size(x_dtype, length);
  const int64_t y_bytes = byte_size(dtype, length);
  parallel_for(pick_count(indexing), grain_of(length + 4), [&](int64_t begin, int64_t end) {
    const auto copy_rows = [&](auto row_bytes) {
      for_each_pick(indexing, indices, begin, end, [=](int64_t picked, int64_t position, bool) {
        std::memcpy(skip_bytes(y, picked * row_bytes), skip_bytes(x, position * row_bytes), row_bytes);
      });
    };
    constexpr int64_t kTileBytes = 4096;
    if (x_dtype != dtype && x_bytes <= kTileBytes / 4) {  // Short rows are converted several at a time.
      alignas(64) std::byte tile[kTileBytes];
      for (int64_t first = begin; first < end; first += kTileBytes / x_bytes) {
        const int64_t last = std::min(first + kTileBytes / x_bytes, end);
        for_each_pick(indexing, indices, first, last, [&](int64_t picked, int64_t position, bool) {
          std::memcpy(tile + (picked - first) * x_bytes, skip_bytes(x, position * x_bytes), x_bytes);
        });
        convert(tile, x_dtype, skip_bytes(y, first * y_bytes), dtype, (last - first) * length);
      }
      return;
    }
    if (x_dtype != dtype) {
      return for_each_pick(indexing, indices, begin, end, [=](int64_t picked, int64_t position, bool) {
        convert(skip_bytes(x, position * x_bytes), x_dtype, skip_bytes(y, picked * y_bytes), dtype, length);
      });
    }
    if (y_bytes == 4) return copy_rows(std::integral_constant<int64_t, 4>());
    if (y_bytes == 8) return copy_rows(std::integral_constant<int64_t, 8>());
    copy_rows(y_bytes);
  });
}

void gather_rows(const Indexing& indexing, const CodedMatrix& x, const int32_t* indices, float* y) {
  parallel_for(indexing.picks, grain_of(x.depth), [&](int64_t begin, int64_t end) {
    for_each_pick(indexing, indices, begin, end, [&](int64_t picked, int64_t position, bool) {
      decode_rows(x, position, position + 1, y + picked * x.depth, x.depth);
    });
  });
}

// One thread, since two updates may meet.
void scatter(const Indexing& indexing, ScatterMode mode, DType dtype, const void* data, const int32_t* indices,
             const void* updates, void* y) {
  const int64_t length = row_length(indexing);
  const int64_t rows = indexing.batches * indexing.outer * indexing.extents.count() * indexing.inner / length;
  const int64_t row_bytes = byte_size(dtype, length);
  // Where many long rows are updated, copying them first would be wasted.
  const bool copies_last = data != y && length >= 64 && 8 * pick_count(indexing) >= rows;
  if (!copies_last && data != y) copy_bytes(data, y, rows * row_bytes);
  if (length < 8) {
    if (dtype == kFp32) return scatter_short_rows<float>(indexing, mode, indices, updates, y);
    if (dtype == kFp64) return scatter_short_rows<double>(indexing, mode, indices, updates, y);
    return scatter_short_rows<int32_t, uint32_t>(indexing, mode, indices, updates, y);
  }
  using enum Binary;
  constexpr Binary kFunctions[] = {kAdd, kSubtract, kMultiply, kDivide, kMaximum, kMinimum};
  const RowKernel combine =
      mode == ScatterMode::kUpdate ? nullptr : binary_kernel(kFunctions[static_cast<int>(mode) - 1], dtype);
  const Scratch flags(copies_last ? rows : 0);
  bool* is_written = flags.data<bool>();
  std::fill_n(is_written, copies_last ? rows : 0, false);
  for_each_pick(indexing, indices, 0, pick_count(indexing), [=](int64_t picked, int64_t position, bool in_range) {
    if (!in_range) return;
    const void* old = copies_last && !std::exchange(is_written[position], true) ? data : y;
    const Stream operands[] = {{skip_bytes(old, position * row_bytes)}, {skip_bytes(updates, picked * row_bytes)}};
    if (combine != nullptr) return combine(operands, skip_bytes(y, position * row_bytes), length, {});
    std::memcpy(skip_bytes(y, position * row_bytes), operands[1].data, row_bytes);
  });
  for (int64_t row = 0; copies_last && row < rows; ++row) {
    if (!is_written[row]) std::memcpy(skip_bytes(y, row * row_bytes), skip_bytes(data, row * row_bytes), row_bytes);
  }
}

}  // namespace milrun::tuned
