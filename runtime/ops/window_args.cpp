#include "runtime/ops/window_args.h"

#include <limits>

#include "runtime/ops/numeric_args.h"

namespace milrun {
namespace {

enum class PadType : uint8_t { kValid, kCustom, kSame, kSameLower };

// `count` integers of at least `least`, which is also their default.
Shape per_axis(const Call& c, std::string_view name, int count, int64_t least) {
  if (!c.has(name)) return Shape::filled(count, least);
  const std::vector<int64_t> values = c.integers(name);
  require(std::ssize(values) == count, name, " has ", values.size(), " values, but the spatial axes of x need ", count);
  for (const int64_t value : values) require(value >= least, name, " holds ", value, "; the least allowed is ", least);
  return Shape(values);
}

// Sizes that fit int32, like strides and dilations, cannot overflow when one is multiplied by another.
Shape spatial_sizes(const Shape& shape) {
  const Shape sizes = shape.slice(2, shape.rank());
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= std::numeric_limits<int32_t>::max(), "shape ", shape, " has a size outside int32");
  }
  return sizes;
}

class WindowPadding {
 public:
  WindowPadding(const Call& c, int rank)
      : type_(static_cast<PadType>(c.choice("pad_type", {"valid", "custom", "same", "same_lower"}))),
        pairs_(type_ == PadType::kCustom ? per_axis(c, "pad", 2 * rank, 0) : Shape::filled(2 * rank, 0)) {
    require(type_ != PadType::kSameLower || c.opset() >= kIos16, "pad_type 'same_lower' needs iOS16 or later");
  }

  bool is_same() const { return type_ == PadType::kSame || type_ == PadType::kSameLower; }
  // Zero unless the type is custom.
  int64_t before(int axis) const { return pairs_[2 * axis]; }
  int64_t after(int axis) const { return pairs_[2 * axis + 1]; }

  // Completes a window whose input and output sizes are known.
  void place(Window& window) const {
    window.pad_before = Shape::filled(window.rank(), 0);
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t total = std::max<int64_t>(window.overhang(axis), 0);
      window.pad_before[axis] = is_same() ? (total + (type_ == PadType::kSameLower ? 1 : 0)) / 2 : before(axis);
    }
  }

 private:
  PadType type_;
  Shape pairs_;
};

Window unplaced_window(const Call& c, const Shape& kernel) {
  require(kernel.checked_count() > 0, "the kernel ", kernel, " is empty");
  return {.kernel = kernel,
          .strides = per_axis(c, "strides", kernel.rank(), 1),
          .dilations = per_axis(c, "dilations", kernel.rank(), 1)};
}

int64_t window_count(const Window& window, const WindowPadding& padding, int axis, bool ceil_mode) {
  const int64_t size = window.input[axis];
  const int64_t stride = window.strides[axis];
  if (padding.is_same()) return ceil_div(size, stride);
  const int64_t padded = size + padding.before(axis) + padding.after(axis);
  const int64_t room = padded - window.extent(axis) + (ceil_mode ? stride - 1 : 0);
  require(room >= 0, "the kernel spans ", window.extent(axis), " along axis ", axis + 2, ", where x has only ", padded,
          " elements with its padding");
  const int64_t last = room / stride;
  // PyTorch drops such a window even without padding.
  const bool last_is_dropped = ceil_mode && padded > size && last * stride >= size + padding.before(axis);
  return last_is_dropped ? last : last + 1;
}

Window sliding_window(const Call& c, const Shape& kernel, bool ceil_mode) {
  const WindowPadding padding(c, kernel.rank());
  Window window = unplaced_window(c, kernel);
  window.input = spatial_sizes(c.shape("x"));
  for (int axis = 0; axis < window.rank(); ++axis) {
    require(!ceil_mode || (window.rank() < 3 && !padding.is_same() && padding.before(axis) == padding.after(axis)),
            "ceil_mode needs one or two spatial axes, and padding that is valid or symmetric");
    window.output.push_back(window_count(window, padding, axis, ceil_mode));
  }
  padding.place(window);
  return window;
}

// Everything but the output channels and the window.
ConvGeometry conv_channels(const Call& c) {
  require_rank(c, "x", 3, 5);
  const Shape& x = c.shape("x");
  require_rank(c, "weight", x.rank(), x.rank());
  const int64_t groups = c.integer("groups");
  require(groups > 0 && x[1] % groups == 0, "groups is ", groups, ", but must be positive and divide the ", x[1],
          " channels of x");
  return {.batch = x[0], .in_channels = x[1], .groups = groups};
}

}  // namespace

ConvGeometry conv_geometry(const Call& c) {
  ConvGeometry geometry = conv_channels(c);
  const Shape& weight = c.shape("weight");
  require(geometry.in_channels / geometry.groups == weight[1], "x has ", geometry.in_channels,
          " channels, but weight expects ", weight[1], " in each of ", geometry.groups, " groups");
  require(weight[0] % geometry.groups == 0, "groups is ", geometry.groups, ", but must divide the ", weight[0],
          " output channels");
  require_shape(c, "bias", {weight[0]});
  geometry.out_channels = weight[0];
  geometry.window = sliding_window(c, spatial_sizes(weight), false);
  return geometry;
}

Shape natural_transposed_sizes(const Call& c) {
  const Window window = unplaced_window(c, spatial_sizes(c.shape("weight")));
  const WindowPadding padding(c, window.rank());
  Shape sizes = spatial_sizes(c.shape("x"));
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t uncropped = (sizes[axis] - 1) * stride + window.extent(axis);
    sizes[axis] = padding.is_same() ? sizes[axis] * stride : uncropped - padding.before(axis) - padding.after(axis);
  }
  return sizes;
}

ConvGeometry conv_transpose_geometry(const Call& c) {
  ConvGeometry geometry = conv_channels(c);
  const Shape& weight = c.shape("weight");
  require(geometry.in_channels == weight[0], "x has ", geometry.in_channels,
          " channels, but weight, which is [in, out / groups, ...], expects ", weight[0]);
  geometry.out_channels = Shape{weight[1], geometry.groups}.checked_count();
  require_shape(c, "bias", {geometry.out_channels});

  const Shape leading{geometry.batch, geometry.out_channels};
  const Shape result =
      c.has("output_shape") ? Shape(c.integers("output_shape")) : leading.joined(natural_transposed_sizes(c));
  require(result.rank() == weight.rank() && result.slice(0, 2) == leading, "output_shape is ", result,
          ", but must have the rank of x and begin with ", leading);
  require(result.is_static(), "the result would have a negative size");
  Window& window = geometry.window = unplaced_window(c, spatial_sizes(weight));
  window.input = spatial_sizes(result);
  window.output = spatial_sizes(c.shape("x"));
  WindowPadding(c, window.rank()).place(window);
  return geometry;
}

Window pool_window(const Call& c) {
  require_rank(c, "x", 3, 5);
  return sliding_window(c, per_axis(c, "kernel_sizes", c.rank("x") - 2, 1), c.flag("ceil_mode"));
}

bool overhangs_padding(const Call& c, const Window& window) {
  for (int axis = 0; axis < window.rank() && c.flag("ceil_mode"); ++axis) {
    if (window.pad_before[axis] > 0 && window.overhang(axis) > window.pad_before[axis]) return true;
  }
  return false;
}

}  // namespace milrun
