#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "base/shape.h"

namespace milrun::tuned {

// Drops axes of size 1, and merges neighbours that every set of strides walks as one. At least one axis is left.
void merge_axes(Shape& sizes, std::span<Shape> strides);

// Walks the first `rank` axes of `sizes` in row-major order, and keeps an offset under each of several sets of strides.
template <size_t kSets>
class Cursor {
 public:
  // `sizes` and `strides` must outlive it, and no size may be 0.
  Cursor(const Shape& sizes, const std::array<Shape, kSets>& strides, int rank, int64_t position)
      : sizes_(sizes), strides_(strides), rank_(rank) {
    for (int axis = rank - 1; axis >= 0 && position > 0; --axis) {
      index_[axis] = position % sizes[axis];
      position /= sizes[axis];
      for (size_t set = 0; set < kSets; ++set) offsets_[set] += index_[axis] * strides[set][axis];
    }
  }

  int64_t operator[](size_t set) const { return offsets_[set]; }

  void advance() {
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      if (++index_[axis] < sizes_.begin()[axis]) [[likely]] {
        return move(axis, 1);
      }
      move(axis, 1 - std::exchange(index_[axis], 0));
    }
  }

  // Along the last axis, the present position included.
  int64_t left_in_line() const { return sizes_.begin()[rank_ - 1] - index_[rank_ - 1]; }
  // At least one step, and at most `left_in_line`.
  void advance_in_line(int64_t steps) {
    index_[rank_ - 1] += steps - 1;
    move(rank_ - 1, steps - 1);
    advance();
  }

 private:
  void move(int axis, int64_t steps) {
#pragma GCC unroll 4
    for (size_t set = 0; set < kSets; ++set) offsets_[set] += steps * strides_[set].begin()[axis];
  }

  const Shape& sizes_;
  const std::array<Shape, kSets>& strides_;
  int rank_;
  std::array<int64_t, Shape::kMaxRank> index_{};
  std::array<int64_t, kSets> offsets_{};
};

}  // namespace milrun::tuned
