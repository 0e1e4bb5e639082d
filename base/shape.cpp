#include "base/shape.h"

#include <ostream>

#include "base/error.h"

namespace milrun {

Shape::Shape(std::span<const int64_t> sizes) {
  require(sizes.size() <= kMaxRank, "rank ", sizes.size(), " is above the limit of ", kMaxRank, " axes");
  std::ranges::copy(sizes, sizes_.begin());
  rank_ = static_cast<int>(sizes.size());
}

Shape Shape::filled(int rank, int64_t size) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(size);
  return shape;
}

int64_t Shape::checked_count() const {
  constexpr int64_t kMaxCount = int64_t{1} << 56;  // Leaves room to count the bits of any dtype.
  int64_t bound = 1;
  for (const int64_t size : *this) {
    require(size >= 0, "shape ", *this, " has a negative size");
    const bool overflows = __builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound);
    require(!overflows && bound <= kMaxCount, "shape ", *this, " is above the limit of 2^56 elements");
  }
  return count();
}

void Shape::push_back(int64_t size) {
  require(rank_ < kMaxRank, "rank ", rank_ + 1, " is above the limit of ", kMaxRank, " axes");
  sizes_[rank_++] = size;
}

Shape Shape::with(int axis, int64_t size) const {
  Shape shape = *this;
  shape[axis] = size;
  return shape;
}

Shape Shape::inserted(int axis, int64_t size) const { return slice(0, axis).joined({size}).joined(slice(axis, rank_)); }

Shape Shape::erased(int axis) const { return slice(0, axis).joined(slice(axis + 1, rank_)); }

Shape Shape::joined(const Shape& tail) const {
  Shape shape = *this;
  for (const int64_t size : tail) shape.push_back(size);
  return shape;
}

Shape Shape::strides() const {
  Shape strides = *this;
  int64_t stride = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= sizes_[axis];
  }
  return strides;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis > 0) out << ", ";
    if (shape[axis] == kUnknownSize) {
      out << '?';
    } else {
      out << shape[axis];
    }
  }
  return out << ']';
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const int64_t left = a[-back];
    const int64_t right = b[-back];
    require(left == right || left == 1 || right == 1, "shapes ", a, " and ", b, " do not broadcast");
    result[-back] = left == 1 ? right : left;
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  const Shape own = from.strides();
  Shape strides = Shape::filled(to.rank(), 0);
  for (int back = 1; back <= from.rank(); ++back) strides[-back] = from[-back] == 1 ? 0 : own[-back];
  return strides;
}

int normalize_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is outside a tensor of rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Index unravel(int64_t flat, const Shape& shape) {
  Index index = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

}  // namespace milrun
