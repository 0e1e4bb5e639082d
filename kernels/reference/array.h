#pragma once

#include <cstdint>

#include "base/shape.h"

// Reference kernels read like the definition: no threads, and no code shared with the tuned ones. They see every tensor
// as doubles, which hold each MIL float, integer and bool exactly, so one loop serves every dtype. The caller rounds
// the result, once. Shapes are valid; a kernel checks only what depends on data.
namespace milrun::ref {

// A row-major view. It owns nothing.
template <class T>
class Array {
 public:
  Array(T* data, const Shape& shape) : data_(data), shape_(shape) {}
  operator Array<const T>() const { return {data_, shape_}; }  // NOLINT(google-explicit-constructor)

  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t size() const { return shape_.count(); }
  int64_t size(int axis) const { return shape_[axis]; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size(); }

  T& operator[](int64_t flat) const { return data_[flat]; }
  T& operator[](const Index& index) const {
    int64_t flat = 0;
    for (int axis = 0; axis < index.rank(); ++axis) flat = flat * shape_[axis] + index[axis];
    return data_[flat];
  }
  template <class... Coordinates>
  T& operator()(Coordinates... coordinates) const {
    int64_t flat = 0;
    int axis = 0;
    ((flat = flat * shape_[axis++] + coordinates), ...);
    return data_[flat];
  }
  // Where `index` lands when this array is broadcast to a larger shape.
  int64_t broadcast_position(const Index& index) const {
    int64_t flat = 0;
    for (int axis = -rank(); axis < 0; ++axis) flat = flat * shape_[axis] + (shape_[axis] == 1 ? 0 : index[axis]);
    return flat;
  }

  Array reshaped(const Shape& shape) const { return {data_, shape}; }
  // Viewed as [everything before `axis`, `axis`, everything after].
  Array around(int axis) const {
    return reshaped({shape_.count(0, axis), shape_[axis], shape_.count(axis + 1, rank())});
  }

 private:
  T* data_;
  Shape shape_;
};

using In = Array<const double>;
using Out = Array<double>;

}  // namespace milrun::ref
