#include "kernels/reference/movement.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

OpDef view_op(Shape (*resolve)(const Call&), OpDef def) {
  def.nature = Nature::kView;
  def.shapes = [resolve](const Call& c) {
    const Shape shape = resolve(c);
    const Shape& x = c.shape("x");
    require(shape.checked_count() == x.count(), "x has ", x.count(), " elements, but shape ", shape, " has ",
            shape.count());
    return std::vector{shape};
  };
  return def;
}

// The `shape` of a reshape with each 0 replaced by the size that it copies. Empty if the opset gives 0 no such meaning.
std::optional<Shape> with_sizes_copied(const Call& c) {
  const Shape& x = c.shape("x");
  Shape shape(c.integers("shape"));
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    if (shape[axis] != 0) continue;
    if (c.opset() < kIos17 && shape.rank() != x.rank()) return std::nullopt;
    shape[axis] = -axis <= x.rank() ? x[axis] : 1;
  }
  return shape;
}

// A size that is computed at run time can be a true 0.
bool takes_zeros_literally(const Call& c) {
  if (c.shape("x").count() > 0) return false;
  const std::optional<Shape> copied = with_sizes_copied(c);
  return !copied || std::ranges::all_of(*copied, [](int64_t size) { return size > 0; });
}

Shape reshape_shape(const Call& c) {
  const Shape given(c.integers("shape"));
  const std::optional<Shape> copied = takes_zeros_literally(c) ? given : with_sizes_copied(c);
  require(copied.has_value(), "before iOS17 a 0 in shape needs it to have the rank of x, but it is ", given);
  Shape shape = *copied;
  require(std::ranges::count(shape, -1) <= 1, "shape may hold one -1, but it is [", join(given), "]");
  if (int64_t* inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    const int64_t known = shape.checked_count();
    const int64_t count = c.shape("x").count();
    require(known > 0 && count % known == 0, "no single size for the -1 in shape [", join(given), "] gives the ", count,
            " elements of x");
    *inferred = count / known;
  }
  return shape;
}

// Where Python would put a bound of a slice over `size` items.
int python_bound(int64_t bound, int size) {
  return static_cast<int>(std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size));
}

Shape reshape_like_shape(const Call& c) {
  const int count = c.count("ref_tensors");
  const auto setting = [&](std::string_view name, int nth) {
    require(c.count(name) == count && c.shape(name, nth).count() == 1, name, " must hold one scalar for each of the ",
            count, " ref_tensors");
    return static_cast<int64_t>(c.tensor(name, nth).at(0));
  };
  Shape shape;
  for (int nth = 0; nth < count; ++nth) {
    const Shape& source = c.shape("ref_tensors", nth);
    const int begin = python_bound(setting("begins", nth), source.rank());
    const int end = setting("end_masks", nth) != 0 ? source.rank() : python_bound(setting("ends", nth), source.rank());
    shape = shape.joined(source.slice(begin, std::max(begin, end)));
  }
  return shape;
}

// Refuses an axis that is listed twice.
Shape distinct_axes(const Call& c, std::string_view name, int rank) {
  Shape axes;
  for (const int64_t given : c.integers(name)) {
    const int axis = normalize_axis(given, rank);
    require(std::ranges::count(axes, axis) == 0, name, " lists axis ", axis, " twice");
    axes.push_back(axis);
  }
  return axes;
}

Shape expand_dims_shape(const Call& c) {
  Shape shape = c.shape("x");
  const int rank = shape.rank() + Shape(c.integers("axes")).rank();
  const Shape axes = distinct_axes(c, "axes", rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) > 0) shape = shape.inserted(axis, 1);
  }
  return shape;
}

Shape squeeze_shape(const Call& c) {
  const Shape& x = c.shape("x");
  const bool all = !c.has("axes");
  const Shape axes = all ? Shape() : distinct_axes(c, "axes", x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x[axis] != 1 || (!all && std::ranges::count(axes, axis) == 0)) shape.push_back(x[axis]);
  }
  return shape;
}

Shape flatten2d_shape(const Call& c) {
  const Shape& x = c.shape("x");
  const int axis = python_bound(c.integer("axis"), x.rank());
  return {x.count(0, axis), x.count(axis, x.rank())};
}

StridedCopy resolve_transpose(const Call& c) {
  const Shape& x = c.shape("x");
  const Shape order = distinct_axes(c, "perm", x.rank());
  require(order.rank() == x.rank(), "perm lists ", order.rank(), " axes, but x has ", x.rank());
  const StridedView view = StridedView::whole(x).permuted(order);
  return {view, view.shape};
}

const Shape& image_shape(const Call& c) {
  require(c.rank("x") == 4, "x must have rank 4, as [N, C, H, W]");
  return c.shape("x");
}

int64_t divided(int64_t size, int64_t divisor, std::string_view what) {
  require(size % divisor == 0, what, " is ", size, ", which is not a multiple of ", divisor);
  return size / divisor;
}

int64_t block_size(const Call& c, std::string_view name) {
  const int64_t size = c.integer(name);
  require(size > 0, name, " must be positive, but is ", size);
  return size;
}

// Which part of the channel index says where in its block a pixel lies.
enum class BlockOffset : uint8_t { kSlow, kFast };

StridedCopy channels_to_pixels(const Call& c, std::string_view size_name, BlockOffset offset) {
  const Shape& x = image_shape(c);
  const int64_t b = block_size(c, size_name);
  const int64_t channels = divided(x[1], checked_product(b, b), "the number of channels");
  const bool slow = offset == BlockOffset::kSlow;
  const Shape split = slow ? Shape{x[0], b, b, channels, x[2], x[3]} : Shape{x[0], channels, b, b, x[2], x[3]};
  split.checked_count();
  return {StridedView::whole(split).permuted(slow ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 1, 4, 2, 5, 3}),
          {x[0], channels, x[2] * b, x[3] * b}};
}

StridedCopy pixels_to_channels(const Call& c, std::string_view size_name, BlockOffset offset) {
  const Shape& x = image_shape(c);
  const int64_t b = block_size(c, size_name);
  const Shape split{x[0], x[1], divided(x[2], b, "the height"), b, divided(x[3], b, "the width"), b};
  split.checked_count();
  const Shape order = offset == BlockOffset::kSlow ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
  return {StridedView::whole(split).permuted(order), {x[0], x[1] * b * b, split[2], split[4]}};
}

// The arguments of space_to_batch and batch_to_space. Each member has a height and a width.
struct Blocks {
  Shape size;
  Shape before;
  Shape margin;  // Before and after together.
};

Blocks resolve_blocks(const Call& c, std::string_view margins_name) {
  require(c.shape("block_shape") == Shape{2} && c.shape(margins_name) == Shape{2, 2},
          "block_shape must have shape [2], and ", margins_name, " [2, 2]");
  const Shape size = shape_argument(c, "block_shape");
  const std::vector<int64_t> margins = c.integers(margins_name);
  require(size.count() > 0, "block_shape must be positive, but is ", size);
  require(std::ranges::min(margins) >= 0, margins_name, " must not be negative, but is [", join(margins), "]");
  return {size, {margins[0], margins[2]}, {margins[0] + margins[1], margins[2] + margins[3]}};
}

std::vector<Shape> space_to_batch_shapes(const Call& c) {
  const Shape& x = image_shape(c);
  const Blocks blocks = resolve_blocks(c, "paddings");
  return {{checked_product(x[0], blocks.size.count()), x[1],
           divided(x[2] + blocks.margin[0], blocks.size[0], "the padded height"),
           divided(x[3] + blocks.margin[1], blocks.size[1], "the padded width")}};
}

std::vector<Shape> batch_to_space_shapes(const Call& c) {
  const Shape& x = image_shape(c);
  const Blocks blocks = resolve_blocks(c, "crops");
  const Shape whole{checked_product(x[2], blocks.size[0]), checked_product(x[3], blocks.size[1])};
  require(blocks.margin[0] <= whole[0] && blocks.margin[1] <= whole[1], "crops removes ", blocks.margin,
          " from an image of only ", whole);
  return {{divided(x[0], blocks.size.count(), "the batch size"), x[1], whole[0] - blocks.margin[0],
           whole[1] - blocks.margin[1]}};
}

OpDef batch_op(std::string_view name, std::string_view margins_name, ShapeRule shapes,
               void (*kernel)(ref::In, const Shape&, const Shape&, ref::Out)) {
  return {
      .name = name,
      .parameters = {input("x", kFloats), parameter("block_shape", kInt32), parameter(margins_name, kInt32)},
      .nature = Nature::kExact,
      .shapes = std::move(shapes),
      .reference =
          [margins_name, kernel](Call& c) {
            const Blocks blocks = resolve_blocks(c, margins_name);
            kernel(c.in("x"), blocks.size, blocks.before, c.out());
          },
  };
}

OpDef reshape() {
  return view_op(
      reshape_shape,
      {.name = "reshape",
       .versions = {kIos15, kIos17},
       .parameters = {movable("x"), positions("shape")},
       .open_behaviour = [](const Call& c) -> std::string {
         return takes_zeros_literally(c) ? "x is empty, and a 0 in shape was taken as a size, not as a copy of one"
                                         : "";
       },
       .reading = "If `x` is empty and copying its sizes would not give an empty result, a 0 in `shape` is a size."});
}

}  // namespace

std::vector<OpDef> layout_ops() {
  const std::vector<Parameter> by_block_size{input("x", kFloats), parameter("block_size", kInt32)};
  return {
      {.name = "identity", .parameters = {input("x", DTypeSet::all()).of_any_kind()}, .nature = Nature::kView},
      reshape(),
      view_op(reshape_like_shape,
              {.name = "reshape_like",
               .versions = {kIos16, kIos17},
               .parameters = {movable("x"), input("ref_tensors", DTypeSet::all()).variadic(),
                              parameter("begins", kInt32).variadic(), parameter("ends", kInt32).variadic(),
                              parameter("end_masks", kBool).variadic()}}),
      view_op(expand_dims_shape, {.name = "expand_dims",
                                  .versions = {kIos15, kIos17},
                                  .parameters = {movable("x"), parameter("axes", kInt32)}}),
      view_op(squeeze_shape, {.name = "squeeze",
                              .versions = {kIos15, kIos17},
                              .parameters = {movable("x"), parameter("axes", kInt32).optional()}}),
      view_op(flatten2d_shape, {.name = "flatten2d",
                                .parameters = {input("x", kNumbersAndBool), parameter("axis", kInt32).or_default(1)}}),
      strided_op(resolve_transpose, {.name = "transpose",
                                     .versions = {kIos15, kIos17},
                                     .parameters = {movable("x"), parameter("perm", kInt32)},
                                     .role = Role::kTranspose}),
      strided_op([](const Call& c) { return channels_to_pixels(c, "block_size", BlockOffset::kSlow); },
                 {.name = "depth_to_space", .parameters = by_block_size}),
      strided_op([](const Call& c) { return pixels_to_channels(c, "block_size", BlockOffset::kSlow); },
                 {.name = "space_to_depth", .parameters = by_block_size}),
      strided_op([](const Call& c) { return channels_to_pixels(c, "upscale_factor", BlockOffset::kFast); },
                 {.name = "pixel_shuffle", .parameters = {input("x", kFloats), parameter("upscale_factor", kInt32)}}),
      strided_op([](const Call& c) { return pixels_to_channels(c, "downscale_factor", BlockOffset::kFast); },
                 {.name = "pixel_unshuffle",
                  .versions = {kIos16},
                  .parameters = {input("x", kFloats), parameter("downscale_factor", kUint32)}}),
      batch_op("space_to_batch", "paddings", space_to_batch_shapes, ref::space_to_batch),
      batch_op("batch_to_space", "crops", batch_to_space_shapes, ref::batch_to_space),
  };
}

}  // namespace milrun
