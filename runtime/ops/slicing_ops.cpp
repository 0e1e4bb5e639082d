#include "kernels/reference/movement.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

Shape per_axis(const Call& c, std::string_view name) {
  const std::vector<int64_t> values = c.integers(name);
  require(std::ssize(values) == c.rank("x"), name, " has ", values.size(), " entries, but x has ", c.rank("x"),
          " axes");
  return Shape(values);
}

Shape per_axis_or(const Call& c, std::string_view name, int64_t absent) {
  return c.has(name) ? per_axis(c, name) : Shape::filled(c.rank("x"), absent);
}

int64_t from_end_if_negative(int64_t position, int64_t size) { return position < 0 ? position + size : position; }

// Python's `begin:end:step`, where an empty bound is an omitted one.
void slice_axis(StridedView& view, int axis, std::optional<int64_t> begin, std::optional<int64_t> end, int64_t step) {
  require(step != 0, "stride is 0 for axis ", axis);
  const int64_t size = view.shape[axis];
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto clamped = [&](int64_t bound) { return std::clamp(from_end_if_negative(bound, size), lowest, highest); };
  const int64_t first = begin ? clamped(*begin) : (step > 0 ? lowest : highest);
  const int64_t stop = end ? clamped(*end) : (step > 0 ? highest : lowest);
  const int64_t distance = std::max<int64_t>(0, step > 0 ? stop - first : first - stop);
  view.narrow(axis, first, ceil_div(distance, std::abs(step)), step);
}

StridedCopy resolve_slice_by_size(const Call& c) {
  const Shape& x = c.shape("x");
  const Shape begin = per_axis(c, "begin");
  const Shape size = per_axis(c, "size");
  StridedView view = StridedView::whole(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t first = from_end_if_negative(begin[axis], x[axis]);
    const int64_t count = size[axis] == -1 ? x[axis] - first : size[axis];
    require(first >= 0 && count >= 0 && first + count <= x[axis], "begin ", begin[axis], " and size ", size[axis],
            " do not fit axis ", axis, ", of size ", x[axis]);
    view.narrow(axis, first, count);
  }
  return {view, view.shape};
}

StridedCopy resolve_sliding_windows(const Call& c) {
  const Shape& x = c.shape("x");
  const int axis = c.axis("axis", x.rank());
  const int64_t size = c.integer("size");
  const int64_t step = c.integer("stride");
  require(size > 0 && size <= x[axis], "size is ", size, ", but must be from 1 to the axis's ", x[axis]);
  require(step > 0, "stride must be positive, but is ", step);
  const Shape strides = x.strides();
  StridedView view{x.inserted(axis + 1, size), strides.inserted(axis + 1, strides[axis])};
  view.narrow(axis, 0, (x[axis] - size) / step + 1, step);
  return {view, view.shape};
}

StridedCopy resolve_reverse(const Call& c) {
  const Shape& x = c.shape("x");
  Shape reversed = Shape::filled(x.rank(), c.has("axes") ? 0 : 1);
  if (c.has("axes")) {
    for (const int64_t axis : c.integers("axes")) reversed[normalize_axis(axis, x.rank())] = 1;
  }
  StridedView view = StridedView::whole(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (reversed[axis] != 0) view.narrow(axis, x[axis] - 1, x[axis], -1);
  }
  return {view, x};
}

std::vector<Parameter> with_slice_bounds(std::vector<Parameter> data) {
  data.insert(data.end(), {positions("begin"), input("end").like("begin"), parameter("stride").like("begin").optional(),
                           parameter("begin_mask", kBool).optional(), parameter("end_mask", kBool).optional(),
                           parameter("squeeze_mask", kBool).optional()});
  return data;
}

OpDef slice_update() {
  return {
      .name = "slice_update",
      .versions = {kIos18},
      .parameters = with_slice_bounds({movable("x"), input("update").like("x")}),
      .nature = Nature::kExact,
      .shapes =
          [](const Call& c) {
            const Shape slice = resolve_slice(c).result_shape;
            require(c.shape("update") == slice, "update has shape ", c.shape("update"), ", but the slice has ", slice);
            return std::vector{c.shape("x")};
          },
      .reference = [](Call& c) { ref::write_strided(resolve_slice(c).source, c.in("x"), c.in("update"), c.out()); },
      .tuned = tuned_slice_update,
  };
}

OpDef reverse_sequence() {
  return {
      .name = "reverse_sequence",
      .versions = {kIos15, kIos17},
      .parameters = {movable("x"), positions("lengths"), parameter("seq_axis", kInt32).or_default(0),
                     parameter("batch_axis", kInt32).or_default(0)},
      .nature = Nature::kExact,
      .shapes =
          [](const Call& c) {
            const Shape& x = c.shape("x");
            const int batch_axis = c.axis("batch_axis", x.rank());
            require(c.axis("seq_axis", x.rank()) != batch_axis, "seq_axis and batch_axis are both ", batch_axis);
            require(c.shape("lengths") == Shape{x[batch_axis]}, "lengths must have one entry for each of the ",
                    x[batch_axis], " sequences");
            return std::vector{x};
          },
      .reference =
          [](Call& c) {
            const int rank = c.rank("x");
            ref::reverse_sequence(c.in("x"), c.in("lengths"), c.axis("seq_axis", rank), c.axis("batch_axis", rank),
                                  c.out());
          },
      .reading = "A length outside the sequence is an error.",
  };
}

OpDef band_part() {
  return {
      .name = "band_part",
      .parameters = {input("x", kNumbersAndBool), parameter("lower", kInt32).or_default(-1),
                     parameter("upper", kInt32).or_default(-1)},
      .nature = Nature::kExact,
      .shapes =
          [](const Call& c) {
            require(c.rank("x") >= 2, "x must have rank 2 or more");
            return std::vector{c.shape("x")};
          },
      .reference = [](Call& c) { ref::band_part(c.in("x"), c.integer("lower"), c.integer("upper"), c.out()); },
      .reading = "Elements outside the band become 0 even if infinite, as on a device; MIL's formula multiplies them.",
  };
}

}  // namespace

StridedCopy resolve_slice(const Call& c) {
  const Shape& x = c.shape("x");
  const Shape begin = per_axis(c, "begin");
  const Shape end = per_axis(c, "end");
  const Shape step = per_axis_or(c, "stride", 1);
  const Shape begin_mask = per_axis_or(c, "begin_mask", 0);
  const Shape end_mask = per_axis_or(c, "end_mask", 0);
  const Shape squeeze_mask = per_axis_or(c, "squeeze_mask", 0);
  StridedCopy copy{StridedView::whole(x)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto first = begin_mask[axis] != 0 ? std::nullopt : std::optional(begin[axis]);
    if (squeeze_mask[axis] != 0) {
      const int64_t position = from_end_if_negative(first.value_or(0), x[axis]);
      require(position >= 0 && position < x[axis], "index ", first.value_or(0), " is outside axis ", axis, ", of size ",
              x[axis]);
      copy.source.narrow(axis, position, 1);
    } else {
      slice_axis(copy.source, axis, first, end_mask[axis] != 0 ? std::nullopt : std::optional(end[axis]), step[axis]);
      copy.result_shape.push_back(copy.source.shape[axis]);
    }
  }
  return copy;
}

std::vector<OpDef> slicing_ops() {
  return {
      strided_op(resolve_slice,
                 {.name = "slice_by_index",
                  .versions = {kIos15, kIos17},
                  .parameters = with_slice_bounds({movable("x")}),
                  .reading = "Bounds are Python's: they wrap, are clamped, and may leave nothing. A masked one is "
                             "omitted. A squeezed index outside its axis is an error."}),
      strided_op(resolve_slice_by_size, {.name = "slice_by_size",
                                         .versions = {kIos15, kIos17},
                                         .parameters = {movable("x"), positions("begin"), input("size").like("begin")},
                                         .reading = "A slice that runs past its axis is an error."}),
      slice_update(),
      strided_op(resolve_sliding_windows, {.name = "sliding_windows",
                                           .versions = {kIos15, kIos17},
                                           .parameters = {input("x", kNumbers).widened(kIos17, kSmallIntegers | kBool),
                                                          parameter("axis", kInt32), parameter("size", kInt32),
                                                          parameter("stride", kInt32).or_default(1)}}),
      strided_op(resolve_reverse, {.name = "reverse",
                                   .versions = {kIos15, kIos17},
                                   .parameters = {movable("x"), parameter("axes", kInt32).optional()}}),
      reverse_sequence(),
      band_part(),
  };
}

}  // namespace milrun
