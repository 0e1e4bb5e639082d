#include "kernels/reference/indexing.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

int batch_dims(const Call& c, const Shape& x, const Shape& indices, int most) {
  const int64_t count = c.has("batch_dims") ? c.integer("batch_dims") : 0;
  require(count >= 0 && count <= most, "batch_dims is ", count, ", but must be from 0 to ", most, " here");
  const auto axes = static_cast<int>(count);
  require(x.slice(0, axes) == indices.slice(0, axes), "x and indices must agree in their first ", axes, " axes");
  return axes;
}

// gather and scatter: each index picks a slice across `axis`.
Picking pick_slices(const Call& c, const Shape& x, const Shape& indices) {
  const int axis = c.axis("axis", x.rank());
  const int batch = batch_dims(c, x, indices, std::min(axis, indices.rank()));
  const Shape picks = indices.slice(batch, indices.rank());
  const Shape inner = x.slice(axis + 1, x.rank());
  return {{x.count(0, batch), x.count(batch, axis), {x[axis]}, picks.count(), inner.count()},
          x.slice(0, axis).joined(picks).joined(inner)};
}

// The `_along_axis` ops: each index picks one element of its own line.
Picking pick_along_axis(const Call& c, const Shape& x, const Shape& indices) {
  const int axis = c.axis("axis", x.rank());
  require(indices.rank() == x.rank() && indices.with(axis, x[axis]) == x, "indices has shape ", indices,
          ", which may differ from ", x, " only along axis ", axis);
  return {{1, x.count(0, axis), {x[axis]}, indices[axis], x.count(axis + 1, x.rank()), /*index_per_element=*/true},
          indices};
}

// The `_nd` ops: each row of indices picks a position in several leading axes.
Picking pick_by_rows(const Call& c, const Shape& x, const Shape& indices) {
  require(indices.rank() > 0, "indices must have rank 1 or more");
  const Shape rows = indices.slice(0, indices.rank() - 1);
  const int batch = batch_dims(c, x, indices, std::min(x.rank(), rows.rank()));
  require(indices[-1] <= x.rank() - batch, "each row of indices has ", indices[-1], " entries, but there are only ",
          x.rank() - batch, " axes to index");
  const int last = batch + static_cast<int>(indices[-1]);
  const Shape inner = x.slice(last, x.rank());
  return {{x.count(0, batch), 1, x.slice(batch, last), rows.count(batch, rows.rank()), inner.count()},
          rows.joined(inner)};
}

Picking resolve_picking(const Call& c, std::string_view indexed) {
  const std::string_view name = c.op().def->name;
  const auto pick = name.ends_with("_nd") ? pick_by_rows : name.ends_with("_axis") ? pick_along_axis : pick_slices;
  Picking picking = pick(c, c.shape(indexed), c.shape("indices"));
  picking.picked_shape.checked_count();
  picking.indexing.negative_wraps = c.opset() < kIos17;
  picking.indexing.validates = c.flag("validate_indices");
  return picking;
}

Parameter validate_indices() { return parameter("validate_indices", kBool).since(kIos17).or_default(false); }

OpDef gather_op(std::string_view name, std::vector<Parameter> parameters) {
  parameters.insert(parameters.begin(),
                    {input("x", kNumbers).widened(kIos17, kSmallIntegers),
                     input("indices", kInt32).widened(kIos16, kInt16 | kUint16).widened(kIos17, kSmallIntegers)});
  parameters.push_back(validate_indices());
  return {
      .name = name,
      .versions = {kIos15, kIos16, kIos17},
      .parameters = std::move(parameters),
      .nature = Nature::kExact,
      .shapes = [](const Call& c) { return std::vector{resolve_gather(c).picked_shape}; },
      .reference = [](Call& c) { ref::gather(resolve_gather(c).indexing, c.in("x"), c.in("indices"), c.out()); },
      .tuned = tuned_gather,
      .open_behaviour =
          [](const Call& c) {
            const auto bad = ref::find_bad_index(resolve_gather(c).indexing, c.in("indices"));
            return bad ? *bad + "; the nearest element was taken" : "";
          },
      .reading =
          "Without `validate_indices`, an index out of range is clamped. From iOS17 that includes negative ones, so -1 "
          "gives the first element, as it did on a device.",
  };
}

std::string scatter_open_behaviour(const Call& c) {
  const Indexing indexing = resolve_scatter(c).indexing;
  const ref::In indices = c.in("indices");
  if (const auto bad = ref::find_bad_index(indexing, indices)) return *bad + "; its update was dropped";
  if (std::ranges::any_of(indices, [](double index) { return index < 0; })) {
    return "a negative index was counted from the end, which a device was reported not to do";
  }
  const ScatterMode mode = scatter_mode(c);
  if (mode == ScatterMode::kDiv && is_integer(c.dtype("data")) && std::ranges::count(c.in("updates"), 0) > 0) {
    return "an integer is divided by 0, which gave 0";
  }
  if (mode != ScatterMode::kUpdate) return "";
  const auto conflict = ref::find_conflict(indexing, indices, c.in("updates"));
  return conflict ? str("duplicate indices write different values to ", unravel(*conflict, c.shape("data")),
                        "; the last one was kept")
                  : "";
}

OpDef scatter_op(std::string_view name, std::vector<Parameter> parameters) {
  parameters.insert(parameters.begin(),
                    {input("data", kNumbers), input("indices", kInt32), input("updates").like("data")});
  parameters.insert(parameters.end(), {parameter("mode", kString).or_default("add"), validate_indices()});
  return {
      .name = name,
      .versions = {kIos15, kIos17},
      .parameters = std::move(parameters),
      .dtypes = dtype_of("data"),
      .shapes =
          [](const Call& c) {
            scatter_mode(c);
            resolve_scatter(c);
            return std::vector{c.shape("data")};
          },
      .reference =
          [](Call& c) {
            ref::scatter(resolve_scatter(c).indexing, scatter_mode(c), is_integer(c.dtype("data")), c.in("data"),
                         c.in("indices"), c.in("updates"), c.out());
          },
      .tuned = tuned_scatter,
      .open_behaviour = scatter_open_behaviour,
      .reading =
          "Updates apply in order, so under `update` the last duplicate wins. Without `validate_indices`, an update "
          "whose index is out of range (from iOS17, negative too) is dropped. Integer `div` truncates, and gives 0 for "
          "a divisor of 0.",
  };
}

int one_hot_axis(const Call& c) { return c.axis("axis", c.rank("indices") + 1); }

OpDef one_hot() {
  return {
      .name = "one_hot",
      .parameters = {input("indices", kInt32), input("one_hot_vector_size", kInt32),
                     parameter("axis", kInt32).or_default(-1), parameter("on_value", kNumbersAndBool).or_default(1),
                     parameter("off_value").like("on_value").or_default(0)},
      .nature = Nature::kExact,
      .dtypes = dtype_of("on_value"),
      .shapes =
          [](const Call& c) {
            const int64_t size = c.integer("one_hot_vector_size");
            require(size >= 0, "one_hot_vector_size must not be negative, but is ", size);
            return std::vector{c.shape("indices").inserted(one_hot_axis(c), size)};
          },
      .reference =
          [](Call& c) {
            ref::one_hot(c.in("indices"), one_hot_axis(c), c.real("on_value"), c.real("off_value"), c.out());
          },
      .open_behaviour =
          [](const Call& c) {
            const auto bad = ref::find_bad_index({.extents = {c.integer("one_hot_vector_size")}}, c.in("indices"));
            return bad ? *bad + "; its vector was left off" : "";
          },
      .reading = "An index that is negative or too large gives a vector of `off_value`.",
  };
}

OpDef non_zero() {
  return {
      .name = "non_zero",
      .parameters = {input("x", kNumbersAndBool).sizes_result()},
      .nature = Nature::kExact,
      .dtypes = always(kInt32),
      .shapes = [](const Call& c) { return std::vector{Shape{ref::count_non_zero(c.in("x")), c.rank("x")}}; },
      .reference = [](Call& c) { ref::non_zero(c.in("x"), c.out()); },
      .reading = "Indices come in row-major order. NaN is not zero.",
  };
}

}  // namespace

Picking resolve_gather(const Call& c) {
  const Picking picking = resolve_picking(c, "x");
  require(picking.indexing.extents.count() > 0 || picking.picked_shape.count() == 0,
          "indices picks from an axis of x that is empty");
  return picking;
}

Picking resolve_scatter(const Call& c) {
  const Picking picking = resolve_picking(c, "data");
  require(c.shape("updates") == picking.picked_shape, "updates has shape ", c.shape("updates"),
          ", but data and indices call for ", picking.picked_shape);
  return picking;
}

ScatterMode scatter_mode(const Call& c) {
  return static_cast<ScatterMode>(c.choice("mode", {"update", "add", "sub", "mul", "div", "max", "min"}));
}

std::vector<OpDef> indexing_ops() {
  const Parameter axis = parameter("axis", kInt32).or_default(0);
  const Parameter batch = parameter("batch_dims", kInt32).since(kIos16).or_default(0);
  return {
      with_role(Role::kLookup, gather_op("gather", {axis, batch})),
      gather_op("gather_along_axis", {axis}),
      gather_op("gather_nd", {batch}),
      scatter_op("scatter", {axis}),
      scatter_op("scatter_along_axis", {axis}),
      scatter_op("scatter_nd", {}),
      one_hot(),
      non_zero(),
  };
}

}  // namespace milrun
