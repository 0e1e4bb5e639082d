#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace milrun {

// Uninitialized memory, aligned for any SIMD width.
std::shared_ptr<std::byte> allocate_bytes(size_t size_bytes);

// Contiguous row-major elements. Copies share the elements, so only whoever made a tensor writes to it.
class Tensor {
 public:
  Tensor() = default;
  // Uninitialized.
  Tensor(DType dtype, const Shape& shape);
  // Over memory that `data` keeps alive, such as part of a mapped file.
  Tensor(DType dtype, const Shape& shape, std::shared_ptr<const void> data)
      : data_(std::move(data)), shape_(shape), dtype_(dtype) {}

  static Tensor zeros(DType dtype, const Shape& shape) { return full(dtype, shape, 0); }
  static Tensor full(DType dtype, const Shape& shape, double value);
  static Tensor scalar(DType dtype, double value) { return full(dtype, {}, value); }
  static Tensor of(DType dtype, const Shape& shape, const std::vector<double>& values);
  static Tensor of_strings(const Shape& shape, std::vector<std::string> values);

  // A dtype and a shape with no elements behind them, for an op that needs only those. It is not `defined`.
  static Tensor outline(DType dtype, const Shape& shape) { return {dtype, shape, nullptr}; }

  bool defined() const { return data_ != nullptr; }
  bool is_outline() const { return !defined() && rank() > 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t count() const { return shape_.count(); }
  size_t size_bytes() const { return byte_size(dtype_, count()); }

  const void* data() const { return data_.get(); }
  void* mutable_data() { return const_cast<void*>(data_.get()); }
  const std::shared_ptr<const void>& storage() const { return data_; }
  template <class T>
  std::span<const T> values() const {
    assert(dtype_ == kDTypeOf<T>);
    return {static_cast<const T*>(data()), static_cast<size_t>(count())};
  }
  template <class T>
  std::span<T> mutable_values() {
    assert(dtype_ == kDTypeOf<T>);
    return {static_cast<T*>(mutable_data()), static_cast<size_t>(count())};
  }
  std::span<const std::string> strings() const;

  // One element of any numeric dtype, by row-major position.
  double at(int64_t flat) const;
  void set(int64_t flat, double value);
  std::vector<double> to_vector() const;

  // The same elements, not copied. The count must not change.
  Tensor reshaped(const Shape& shape) const { return {dtype_, shape, data_}; }
  // Rounds as `round_to` does. Not copied if the dtype is the same.
  Tensor as(DType dtype) const;
  // Held as before, with each element rounded to a value of `dtype`.
  Tensor rounded_to(DType dtype) const;
  Tensor clone() const;

 private:
  std::shared_ptr<const void> data_;
  Shape shape_;
  DType dtype_ = kFp32;
};

// The same dtype, shape and bytes.
bool identical(const Tensor& a, const Tensor& b);

// Tensors by position. Lists are values, and a loop writes one element per turn, so a copy takes constant time, a write
// logarithmic time, and an element that was never written no memory.
class TensorSequence {
 public:
  explicit TensorSequence(size_t size = 0) : size_(size) {}

  size_t size() const { return size_; }
  // Not `defined()` if it was never written.
  const Tensor& operator[](size_t position) const;
  // Grows the sequence as needed. Copies made earlier do not change.
  void set(size_t position, Tensor value);

 private:
  struct Node;
  std::shared_ptr<const Node> root_;
  size_t size_;
};

// A MIL list.
struct List {
  TensorSequence elements;
  std::optional<Shape> element_shape;  // If `make_list` gave one; sizes may be unknown.
  bool grows = true;
};

// What `classify` returns: a score for each string or int64 key.
struct Dictionary {
  Tensor keys;
  Tensor values;
};

// What a value holds while a program runs.
using Datum = std::variant<Tensor, List, Dictionary>;

// A model's inputs or outputs, in order, under their feature names.
struct NamedDatum {
  std::string name;
  Datum datum;

  // Throws for a list or a dictionary.
  const Tensor& tensor() const;
};
using Features = std::vector<NamedDatum>;

const NamedDatum* find_feature(const Features& features, std::string_view name);

}  // namespace milrun
