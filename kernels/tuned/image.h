#pragma once

#include <optional>

#include "kernels/geometry.h"
#include "kernels/tuned/pad.h"

namespace milrun::tuned {

// The order in memory of a tensor whose shape is [batch, channels, spatial...].
enum class Layout : uint8_t {
  kChannelsFirst,  // Row-major, as everywhere else.
  kChannelsLast,   // That of [batch, spatial..., channels].
};
struct Layouts {
  Layout x = Layout::kChannelsFirst;
  Layout y = Layout::kChannelsFirst;
};

inline bool layout_matters(const Shape& shape) { return shape[1] > 1 && shape.count(2, shape.rank()) > 1; }
// Moves the entry for axis 1 to the end.
inline Shape channels_last(const Shape& shape) { return shape.erased(1).joined({shape[1]}); }
inline Shape in_memory_order(const Shape& by_axis, Layout layout) {
  return layout == Layout::kChannelsLast ? channels_last(by_axis) : by_axis;
}
// All of a tensor of this shape and layout, with its axes in their usual order.
StridedView whole_view(const Shape& shape, Layout layout);
// Reorders a channels-last tensor of this shape to channels-first.
ViewCopy to_channels_first(const Shape& shape, DType dtype);

// Convolutions and pools run along the channels. This gives them an input with its channels last and, if they ask for
// it, with margins of zeros. It copies only where the tensors are not like that already.
class ImageStaging {
 public:
  // The positions [first, last) along each spatial axis of x that the kernel reads. They may lie outside x. Empty for
  // a kernel that needs no margins.
  struct Reach {
    Shape first;
    Shape last;

    static Reach of(const Window& window);
    // Whether the margins are small enough beside the tensors to be worth writing out.
    bool is_modest(const Shape& input, const Shape& output) const;
  };

  ImageStaging(const Shape& x, const Shape& y, const Reach& reach, Layouts layouts, DType dtype);

  // Of the staged x: for the batch, then the spatial axes.
  const Shape& strides() const { return strides_; }
  // Where in the staged x a spatial position lies.
  int64_t offset_of(const Index& position) const;
  int64_t scratch_bytes() const { return x_bytes_ + y_bytes_; }

  // Calls `kernel(staged x, channels-last y)`.
  template <class Kernel>
  void run(const void* x, void* y, void* scratch, const Kernel& kernel) const {
    if (stage_x_) (*stage_x_)(x, scratch);
    void* staged_y = unstage_y_ ? static_cast<std::byte*>(scratch) + x_bytes_ : y;
    kernel(stage_x_ ? scratch : x, staged_y);
    if (unstage_y_) (*unstage_y_)(staged_y, y);
  }

 private:
  Shape strides_;
  Shape before_;
  int64_t x_bytes_ = 0;
  int64_t y_bytes_ = 0;
  std::optional<Pad> stage_x_;
  std::optional<ViewCopy> unstage_y_;
};

}  // namespace milrun::tuned
