#include "kernels/tuned/image.h"

#include "kernels/tuned/scratch.h"

namespace milrun::tuned {

StridedView whole_view(const Shape& shape, Layout layout) {
  if (layout == Layout::kChannelsFirst) return StridedView::whole(shape);
  return {shape, channels_last(shape).strides().erased(shape.rank() - 1).inserted(1, 1)};
}

ViewCopy to_channels_first(const Shape& shape, DType dtype) {
  const Shape sizes = channels_last(shape);
  return {sizes, {sizes.strides()}, {channels_last(shape.strides())}, static_cast<int64_t>(byte_size(dtype, 1))};
}

ImageStaging::Reach ImageStaging::Reach::of(const Window& window) {
  Reach reach;
  for (int axis = 0; axis < window.rank(); ++axis) {
    reach.first.push_back(-window.pad_before[axis]);
    reach.last.push_back(window.input[axis] + window.overhang(axis));
  }
  return reach;
}

bool ImageStaging::Reach::is_modest(const Shape& input, const Shape& output) const {
  double padded = 1;
  for (int axis = 0; axis < input.rank(); ++axis) {
    padded *= static_cast<double>(std::max(last[axis], input[axis]) - std::min<int64_t>(first[axis], 0));
  }
  return padded <= 16 * static_cast<double>(input.count() + output.count()) + 4096;
}

ImageStaging::ImageStaging(const Shape& x, const Shape& y, const Reach& reach, Layouts layouts, DType dtype) {
  const Shape sizes = channels_last(x);
  const Shape none = Shape::filled(x.rank(), 0);
  Padding padding{none, none, PadMode::kConstant, 0};
  for (int axis = 0; axis < reach.first.rank(); ++axis) {
    before_.push_back(padding.before[axis + 1] = std::max<int64_t>(-reach.first[axis], 0));
    padding.after[axis + 1] = std::max<int64_t>(reach.last[axis] - sizes[axis + 1], 0);
  }
  const bool reorders = layouts.x == Layout::kChannelsFirst && layout_matters(x);
  if (reorders || padding.before != none || padding.after != none) {
    stage_x_.emplace(StridedView{sizes, reorders ? channels_last(x.strides()) : sizes.strides()}, padding, dtype);
    x_bytes_ = round_up(byte_size(dtype, stage_x_->padded_shape().count()), 64);
  }
  strides_ = (stage_x_ ? stage_x_->padded_shape() : sizes).strides().slice(0, x.rank() - 1);
  if (layouts.y == Layout::kChannelsFirst && layout_matters(y)) {
    unstage_y_ = to_channels_first(y, dtype);
    y_bytes_ = byte_size(dtype, y.count());
  }
}

int64_t ImageStaging::offset_of(const Index& position) const {
  int64_t offset = 0;
  for (int axis = 0; axis < position.rank(); ++axis) offset += (position[axis] + before_[axis]) * strides_[axis + 1];
  return offset;
}

}  // namespace milrun::tuned
