#include <cmath>

#include "kernels/reference/reduction.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/reduction_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

using ref::Arithmetic;
using ref::Values;
using Extreme = double (*)(Values);

Shape reduced_shape(const Call& c, AxisSet axes) {
  const Shape& x = c.shape("x");
  const bool keep_dims = c.flag("keep_dims");
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis] || keep_dims) shape.push_back(axes[axis] ? 1 : x[axis]);
  }
  return shape;
}

OpDef reduction(std::string_view name, std::function<double(Values, Arithmetic)> formula) {
  return {
      .name = name,
      .parameters = {input("x", kNumbers), parameter("axes", kInt32).optional(),
                     parameter("keep_dims", kBool).or_default(false)},
      .shapes = [](const Call& c) { return std::vector{reduced_shape(c, listed_axes(c))}; },
      .reference =
          [formula = std::move(formula)](Call& c) {
            const Arithmetic arithmetic = arithmetic_of(c, {"x"});
            ref::reduce(c.in("x"), listed_axes(c), [&](Values values) { return formula(values, arithmetic); }, c.out());
          },
      .tuned = tuned_reduction(name),
  };
}

OpDef real_reduction(std::string_view name, double (*formula)(Values)) {
  OpDef def = reduction(name, [formula](Values values, Arithmetic) { return formula(values); });
  def.reading = "An int32 result is the real one, truncated.";
  return def;
}

std::string reduces_nothing(const Call& c) {
  if (c.shape("x").count() > 0 || reduced_shape(c, listed_axes(c)).count() == 0) return {};
  return "it reduces no elements; MIL leaves the result open";
}

OpDef mean_op() {
  OpDef def = real_reduction("reduce_mean", ref::mean);
  def.open_behaviour = reduces_nothing;
  return def;
}

std::string exp_leaves_range(const Call& c) {
  const DType dtype = c.dtype("x");
  if (!is_float(dtype)) return {};
  const double limit = std::log(highest_value(dtype));
  const auto beyond = [=](Values values) {
    const double result = ref::log_sum_exp(values);
    return std::isfinite(result) && std::abs(result) > limit;
  };
  if (!ref::any_group(c.in("x"), listed_axes(c), beyond)) return {};
  return str("the sum of exp(x) leaves the range of ", dtype,
             ", and devices were seen not to subtract the maximum first");
}

OpDef log_sum_exp_op() {
  OpDef def = real_reduction("reduce_log_sum_exp", ref::log_sum_exp);
  def.open_behaviour = exp_leaves_range;
  def.reading = "Subtracts the maximum first, which a device may not. An int32 result is the real one, truncated.";
  return def;
}

OpDef extreme_op(std::string_view name, Extreme extreme) {
  OpDef def = reduction(name, [extreme](Values values, Arithmetic arithmetic) {
    const double found = extreme(values);
    return arithmetic.wraps ? ref::clip(found, lowest_value(kInt32), highest_value(kInt32)) : found;
  });
  def.nature = Nature::kExact;
  def.open_behaviour = reduces_nothing;
  def.reading = "Over no elements it gives the identity: an infinity, or an end of int32.";
  return def;
}

AxisSet searched_axis(const Call& c) { return AxisSet().set(c.axis("axis", c.rank("x"))); }

std::vector<Shape> position_shape(const Call& c) {
  const int axis = c.axis("axis", c.rank("x"));
  const int64_t length = c.shape("x")[axis];
  const Shape shape = reduced_shape(c, searched_axis(c));
  require(length > 0 || shape.count() == 0, "axis ", axis, " of x is empty, so it has no index to give");
  return {shape};
}

std::string unclear_position(const Call& c, Extreme extreme) {
  std::string message;
  ref::any_group(c.in("x"), searched_axis(c), [&](Values values) {
    const double found = extreme(values);
    if (std::isnan(found)) {
      message = "x holds NaN, whose index milrun gives; devices were seen to give others";
    } else if (std::ranges::count(values, found) > 1) {
      message = str("several elements tie at ", found, "; milrun gives the first, and MIL promises none");
    } else if (static_cast<double>(ref::position_of(found, values)) > highest_value(c.result_dtype())) {
      message = str("an index does not fit ", c.result_dtype(), ", and milrun wraps it");
    }
    return !message.empty();
  });
  return message;
}

OpDef position_op(std::string_view name, Extreme extreme) {
  return {
      .name = name,
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kNumbers), parameter("axis", kInt32).or_default(-1),
                     parameter("keep_dims", kBool).or_default(false),
                     parameter("output_dtype", kString).since(kIos17).or_default("int32")},
      .role = Role::kChoice,
      .dtypes =
          [](const Call& c) {
            return std::vector{c.choice("output_dtype", {"int32", "uint16"}) == 0 ? kInt32 : kUint16};
          },
      .shapes = position_shape,
      .reference =
          [extreme](Call& c) {
            const auto position = [=](Values values) { return ref::position_of(extreme(values), values); };
            ref::reduce(c.in("x"), searched_axis(c), position, c.out());
          },
      .open_behaviour = [extreme](const Call& c) { return unclear_position(c, extreme); },
      .reading = "The first of several equal elements wins. NaN wins over any number, as in PyTorch.",
  };
}

void cumsum(Call& c) {
  const ref::Scan scan{.exclusive = c.flag("exclusive"), .reverse = c.flag("reverse")};
  const Arithmetic arithmetic = arithmetic_of(c, {"x"});
  const auto accumulate = [=](std::span<double> values) { ref::cumsum(values, scan, arithmetic); };
  ref::map_groups(c.in("x"), AxisSet().set(single_axis(c)), accumulate, c.out());
}

OpDef cumsum_op() {
  return {
      .name = "cumsum",
      .parameters = {input("x", kNumbers), parameter("axis", kInt32).or_default(0),
                     parameter("exclusive", kBool).or_default(false), parameter("reverse", kBool).or_default(false)},
      .shapes =
          [](const Call& c) {
            single_axis(c);
            return std::vector{c.shape("x")};
          },
      .reference = cumsum,
  };
}

}  // namespace

std::vector<OpDef> reduction_ops() {
  return {
      cumsum_op(),
      position_op("reduce_argmax", ref::largest),
      position_op("reduce_argmin", ref::smallest),
      reduction("reduce_l1_norm", ref::sum_of_magnitudes),
      real_reduction("reduce_l2_norm", [](Values values) { return std::sqrt(ref::sum_of_squares(values)); }),
      real_reduction("reduce_log_sum", [](Values values) { return std::log(ref::sum(values)); }),
      log_sum_exp_op(),
      extreme_op("reduce_max", ref::largest),
      mean_op(),
      extreme_op("reduce_min", ref::smallest),
      reduction("reduce_prod", ref::product),
      reduction("reduce_sum", ref::sum),
      reduction("reduce_sum_square", ref::sum_of_squares),
  };
}

}  // namespace milrun
