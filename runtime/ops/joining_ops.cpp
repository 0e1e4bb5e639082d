#include "kernels/reference/movement.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

std::vector<DType> common_dtype(const Call& c) {
  const DType first = c.dtype("values");
  for (int nth = 1, count = c.count("values"); nth < count; ++nth) {
    const DType other = c.dtype("values", nth);
    require(other == first, "values[", nth, "] is ", other, ", but values[0] is ", first,
            "; they must have the same dtype");
  }
  return {first};
}

// Alternates the values along a new axis, in front of `axis`.
Joining stacked(const Call& c, int axis) {
  const Shape& first = c.shape("values");
  const int count = c.count("values");
  for (int nth = 1; nth < count; ++nth) {
    const Shape& other = c.shape("values", nth);
    require(other == first, "values[", nth, "] has shape ", other, ", but values[0] has ", first);
  }
  return {{first.count(0, axis), std::vector<int64_t>(count, first.count(axis, first.rank()))},
          first.inserted(axis, count)};
}

OpDef joining_op(std::string_view name, Joining (*resolve)(const Call&), std::vector<Parameter> parameters) {
  parameters.insert(parameters.begin(),
                    {input("values", kNumbersAndBool | kSmallIntegers).variadic(), parameter("axis", kInt32)});
  return {
      .name = name,
      .parameters = std::move(parameters),
      .nature = Nature::kExact,
      .dtypes = common_dtype,
      .shapes = [resolve](const Call& c) { return std::vector{resolve(c).result_shape}; },
      .reference =
          [resolve](Call& c) {
            std::vector<ref::In> parts;
            for (int nth = 0, count = c.count("values"); nth < count; ++nth) parts.push_back(c.in("values", nth));
            ref::join(resolve(c).pieces, parts, c.out());
          },
      .tuned = [resolve](Call& c) { return tuned_join(c, resolve(c).pieces); },
  };
}

int64_t piece_count(const Call& c) {
  require(c.has("split_sizes") || c.has("num_splits"), "it needs split_sizes or num_splits");
  const bool sizes_tell = c.has("split_sizes") && (!c.has("num_splits") || c.type("split_sizes").has_static_shape());
  const int64_t count = sizes_tell ? c.shape("split_sizes").count() : c.integer("num_splits");
  // Checked before anything is sized by it. An operation that is being built has no results yet.
  constexpr int64_t kMostUndeclared = 1 << 16;
  const int64_t declared = std::ssize(c.op().results);
  require(count > 0 && (declared > 0 || count <= kMostUndeclared), "it cannot make ", count, " pieces");
  require(declared == 0 || declared == count, "it declares ", declared, " results, but makes ", count, " pieces");
  return count;
}

std::vector<int64_t> split_sizes(const Call& c, int64_t length) {
  if (!c.has("split_sizes")) {
    const int64_t count = piece_count(c);
    require(length % count == 0, "num_splits is ", count, ", which does not divide the axis's ", length,
            "; uneven pieces need split_sizes");
    return std::vector<int64_t>(count, length / count);
  }
  std::vector<int64_t> sizes = c.integers("split_sizes");
  int64_t total = 0;
  for (const int64_t size : sizes) {
    require(size >= 0, "split_sizes holds ", size, ", but no size may be negative");
    total += size;
  }
  if (total != length) throw Error("split_sizes [", join(sizes), "] add up to ", total, ", but the axis has ", length);
  return sizes;
}

OpDef split() {
  return {
      .name = "split",
      .parameters = {input("x", kNumbersAndBool), parameter("num_splits", kInt32).optional(),
                     parameter("split_sizes", kInt32).optional(), parameter("axis", kInt32)},
      .nature = Nature::kExact,
      .role = Role::kSplit,
      .dtypes = [](const Call& c) { return std::vector<DType>(piece_count(c), c.dtype("x")); },
      .shapes =
          [](const Call& c) {
            const Shape& x = c.shape("x");
            const int axis = c.axis("axis", x.rank());
            std::vector<Shape> shapes;
            for (const int64_t size : split_sizes(c, x[axis])) shapes.push_back(x.with(axis, size));
            return shapes;
          },
      .reference =
          [](Call& c) {
            const Pieces pieces = resolve_split(c);
            std::vector<ref::Out> parts;
            for (int i = 0; i < std::ssize(pieces.widths); ++i) parts.push_back(c.out(i));
            ref::split(pieces, c.in("x"), parts);
          },
      .tuned = [](Call& c) { return tuned_split(c, resolve_split(c)); },
  };
}

// Each repeated axis gets another in front of it, with stride 0.
std::string pad_open_behaviour(const Call& c) {
  const Padding padding = resolve_pad(c);
  if (padding.mode == PadMode::kConstant) return "";
  const Shape& x = c.shape("x");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t widest = std::max(padding.before[axis], padding.after[axis]);
    if (widest > x[axis])
      return str("it replicates ", widest, " elements, more than the ", x[axis], " that MIL allows");
    if (widest > 0 && axis < x.rank() - 2)
      return str("it pads axis ", axis, " in ", c.text("mode"), " mode; Core ML allows only the last two");
  }
  return "";
}

OpDef pad() {
  return {
      .name = "pad",
      .parameters = {input("x", kFloats), input("pad", kInt32), parameter("mode", kString).or_default("constant"),
                     parameter("constant_val").like("x").or_default(0.0)},
      .nature = Nature::kExact,
      .shapes =
          [](const Call& c) {
            const Padding padding = written_padding(c);
            Shape shape = c.shape("x");
            for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] += padding.before[axis] + padding.after[axis];
            return std::vector{shape};
          },
      .reference = [](Call& c) { ref::pad(resolve_pad(c), c.in("x"), c.out()); },
      .tuned = [](Call& c) { return tuned_pad(c, tuned::Layout::kChannelsFirst); },
      .open_behaviour = pad_open_behaviour,
      .reading = "`reflect` and `replicate` work on any axis, though Core ML refuses all but the last two.",
  };
}

}  // namespace

StridedCopy resolve_tile(const Call& c) {
  const Shape& x = c.shape("x");
  const std::vector<int64_t> repeats = c.integers("reps");
  require(std::ssize(repeats) == x.rank(), "reps has ", repeats.size(), " entries, but x has ", x.rank(), " axes");
  const Shape strides = x.strides();
  StridedCopy copy;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    if (size == 1) return;
    copy.source.shape.push_back(size);
    copy.source.strides.push_back(stride);
  };
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(repeats[axis] >= 0, "reps holds ", repeats[axis], ", but no count may be negative");
    copy.result_shape.push_back(checked_product(repeats[axis], x[axis]));
    add_axis(repeats[axis], 0);
    add_axis(x[axis], strides[axis]);
  }
  copy.source.shape.checked_count();
  return copy;
}

Joining resolve_concat(const Call& c) {
  const Shape& first = c.shape("values");
  if (first.rank() == 0) return stacked(c, 0);
  const int axis = c.axis("axis", first.rank());
  if (c.flag("interleave")) {
    return {stacked(c, axis + 1).pieces, first.with(axis, checked_product(first[axis], c.count("values")))};
  }
  Joining joining{{.rows = first.count(0, axis)}, first.with(axis, 0)};
  for (int nth = 0, count = c.count("values"); nth < count; ++nth) {
    const Shape& shape = c.shape("values", nth);
    require(shape.rank() == first.rank() && shape.with(axis, first[axis]) == first, "values[", nth, "] has shape ",
            shape, ", but values[0] has ", first, "; they may differ only along axis ", axis);
    joining.pieces.widths.push_back(shape.count(axis, shape.rank()));
    joining.result_shape[axis] += shape[axis];
    joining.result_shape.checked_count();
  }
  return joining;
}

Joining resolve_stack(const Call& c) { return stacked(c, c.axis("axis", c.rank("values") + 1)); }

Pieces resolve_split(const Call& c) {
  const Shape& x = c.shape("x");
  const int axis = c.axis("axis", x.rank());
  Pieces pieces{x.count(0, axis), split_sizes(c, x[axis])};
  for (int64_t& width : pieces.widths) width *= x.count(axis + 1, x.rank());
  return pieces;
}

Padding written_padding(const Call& c) {
  const Shape& x = c.shape("x");
  const std::vector<int64_t> amounts = c.integers("pad");
  const int64_t first_axis = x.rank() - std::ssize(amounts) / 2;
  require(amounts.size() % 2 == 0 && first_axis >= 0, "pad has ", amounts.size(),
          " entries, but must have two each for up to ", x.rank(), " axes");
  Padding padding{Shape::filled(x.rank(), 0), Shape::filled(x.rank(), 0),
                  static_cast<PadMode>(c.choice("mode", {"constant", "reflect", "replicate"})), c.real("constant_val")};
  for (int64_t i = 0; i < std::ssize(amounts); ++i) {
    const int64_t axis = first_axis + i / 2;
    const int64_t amount = amounts[i];
    require(amount >= 0, "pad holds ", amount, ", but no amount may be negative");
    (i % 2 == 0 ? padding.before : padding.after)[axis] = amount;
  }
  return padding;
}

Padding resolve_pad(const Call& c) {
  const Padding padding = written_padding(c);
  const Shape& x = c.shape("x");
  for (int axis = 0; axis < x.rank() && padding.mode != PadMode::kConstant; ++axis) {
    const int64_t amount = std::max(padding.before[axis], padding.after[axis]);
    require(amount == 0 || x[axis] > (padding.mode == PadMode::kReflect ? amount : 0), "axis ", axis, " has size ",
            x[axis], ", too few to ", c.text("mode"), " ", amount, " elements");
  }
  return padding;
}

std::vector<OpDef> joining_ops() {
  return {
      joining_op("concat", resolve_concat, {parameter("interleave", kBool).or_default(false)}),
      joining_op("stack", resolve_stack, {}),
      split(),
      strided_op(resolve_tile, {.name = "tile",
                                .parameters = {input("x", kNumbersAndBool), input("reps", kInt32)},
                                .reading = "A count of 0 gives an empty result."}),
      pad(),
  };
}

}  // namespace milrun
