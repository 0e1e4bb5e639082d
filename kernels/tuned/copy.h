#pragma once

#include <array>
#include <cstdint>

#include "base/shape.h"

namespace milrun::tuned {

// A view of a buffer, in elements. A source's strides may be 0 or negative.
struct Strided {
  Shape strides;
  int64_t offset = 0;
};

// Copies elements of 2, 4 or 8 bytes from one view to another: a transpose, a slice, a broadcast, a piece of a concat.
// The target must overlap neither itself nor what is read.
class ViewCopy {
 public:
  ViewCopy() = default;
  ViewCopy(const Shape& sizes, const Strided& source, const Strided& target, int64_t element_bytes);

  void operator()(const void* source, void* target) const;

  // The two innermost axes, which one call of a vector kernel covers. Strides are in elements.
  struct Plane {
    int64_t rows = 1;
    int64_t columns = 0;
    int64_t source_row_stride = 0;
    int64_t source_column_stride = 0;
    int64_t target_row_stride = 0;
    int64_t target_column_stride = 0;
  };
  using PlaneKernel = void (*)(const Plane& plane, const void* source, void* target);

 private:
  int64_t element_bytes_ = 0;
  int64_t source_offset_ = 0;
  int64_t target_offset_ = 0;
  Shape outer_sizes_;
  std::array<Shape, 2> outer_strides_;
  Plane plane_;
  PlaneKernel kernel_ = nullptr;
};

// At least 64 bytes, in words of 4. It keeps to a loop of vectors, which beats `memcpy` on a few kilobytes.
void copy_run(const void* source, void* target, int64_t size_bytes);

// `memcpy` on all threads.
void copy_bytes(const void* source, void* target, int64_t size_bytes);

}  // namespace milrun::tuned
