#include "kernels/tuned/pad.h"

#include "kernels/reference/convert.h"

namespace milrun::tuned {

Pad::Pad(const StridedView& source, const Padding& padding, DType dtype)
    : padded_shape_(source.shape), is_constant_(padding.mode == PadMode::kConstant) {
  const int rank = source.shape.rank();
  const int64_t element_bytes = byte_size(dtype, 1);
  ref::store(&value_, dtype, 0, padding.value);
  for (int axis = 0; axis < rank; ++axis) padded_shape_[axis] += padding.before[axis] + padding.after[axis];
  const Shape strides = padded_shape_.strides();
  Shape filled = source.shape;
  int64_t corner = dot(padding.before, strides);
  middle_ = ViewCopy(filled, {source.strides, source.offset}, {strides, corner}, element_bytes);

  // The filled box grows by one axis at a time, and a margin copies from what is already there.
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t size = filled[axis];
    const bool reflects = padding.mode == PadMode::kReflect;
    const auto add_margin = [&](int64_t first, int64_t width, int64_t first_source) {
      if (width == 0) return;
      const Strided from = is_constant_ ? Strided{Shape::filled(rank, 0)}
                                        : Strided{strides.with(axis, reflects ? -strides[axis] : 0),
                                                  corner + first_source * strides[axis]};
      margins_.emplace_back(filled.with(axis, width), from, Strided{strides, corner + first * strides[axis]},
                            element_bytes);
    };
    add_margin(-padding.before[axis], padding.before[axis], reflects ? padding.before[axis] : 0);
    add_margin(size, padding.after[axis], size - (reflects ? 2 : 1));
    filled[axis] = padded_shape_[axis];
    corner -= padding.before[axis] * strides[axis];
  }
}

void Pad::operator()(const void* x, void* y) const {
  middle_(x, y);
  for (const ViewCopy& margin : margins_) margin(is_constant_ ? static_cast<const void*>(&value_) : y, y);
}

}  // namespace milrun::tuned
