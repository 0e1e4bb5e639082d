#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>

namespace milrun {

// The size of an axis that a declared type leaves open.
inline constexpr int64_t kUnknownSize = -1;

// One integer per axis, held inline. Negative axis numbers count from the end.
class Shape {
 public:
  // Core ML stops at rank 5; look-up tables reach 7, and some kernels view a tensor with every axis split in two.
  static constexpr int kMaxRank = 10;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes);
  static Shape filled(int rank, int64_t size);

  int rank() const { return rank_; }
  int64_t operator[](int64_t axis) const { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  int64_t& operator[](int64_t axis) { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }
  int64_t* begin() { return sizes_.data(); }
  int64_t* end() { return sizes_.data() + rank_; }

  // The number of elements, in all or over the axes [first, last). Unchecked: see `checked_count`.
  int64_t count() const { return count(0, rank_); }
  int64_t count(int first, int last) const {
    int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= sizes_[axis];
    return product;
  }
  // Refuses a negative size, and sizes whose product could overflow even if another axis is empty.
  int64_t checked_count() const;
  bool is_static() const {
    return std::none_of(begin(), end(), [](int64_t size) { return size < 0; });
  }

  void push_back(int64_t size);
  Shape slice(int first, int last) const { return Shape(std::span(begin() + first, begin() + last)); }
  Shape with(int axis, int64_t size) const;
  Shape inserted(int axis, int64_t size) const;
  Shape erased(int axis) const;
  Shape joined(const Shape& tail) const;
  // Row-major strides, in elements.
  Shape strides() const;

  friend bool operator==(const Shape& a, const Shape& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  std::array<int64_t, kMaxRank> sizes_{};
  int rank_ = 0;
};

// A position in a tensor.
using Index = Shape;

// Prints `[2, ?, 3]`.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

// numpy's rule. Throws where the two do not broadcast.
Shape broadcast(const Shape& a, const Shape& b);
// Strides that read a tensor of shape `from` as if it were broadcast to `to`: 0 along repeated axes.
Shape broadcast_strides(const Shape& from, const Shape& to);
// Maps an axis in [-rank, rank) to [0, rank). Throws outside that range.
int normalize_axis(int64_t axis, int rank);
Index unravel(int64_t flat, const Shape& shape);

inline int64_t dot(const Index& index, const Shape& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

// Calls `visit(index)` for each position, in row-major order: once at rank 0, never for an empty shape.
template <class Visit>
void for_each_index(const Shape& shape, Visit&& visit) {
  Index index = Index::filled(shape.rank(), 0);
  for (int64_t left = shape.count(); left > 0; --left) {
    visit(static_cast<const Index&>(index));
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
  }
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

}  // namespace milrun
