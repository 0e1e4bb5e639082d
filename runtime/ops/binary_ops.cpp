#include <cmath>

#include "kernels/reference/elementwise.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

using BinaryFormula = double (*)(double, double);

// `on_int32` is for ops whose int32 result is not the real one, truncated and wrapped.
OpDef binary(std::string_view name, BinaryFormula formula, BinaryFormula on_int32 = nullptr) {
  return {
      .name = name,
      .parameters = {input("x", kNumbers), input("y").like("x")},
      .shapes = [](const Call& c) { return std::vector{broadcast(c.shape("x"), c.shape("y"))}; },
      .reference =
          [=](Call& c) {
            const bool special = on_int32 != nullptr && c.dtype("x") == kInt32;
            ref::combine(c.in("x"), c.in("y"), special ? on_int32 : formula, c.out());
          },
      .tuned = tuned_elementwise(name),
  };
}

template <class Test>
OpDef predicate(std::string_view name, DTypeSet dtypes = kNumbers) {
  OpDef def = exact(binary(name, [](double x, double y) { return Test()(x, y) ? 1.0 : 0.0; }));
  def.parameters[0] = input("x", dtypes);
  def.dtypes = always(kBool);
  def.role = Role::kChoice;
  return def;
}

// An int32 division by zero gives 0 because an infinity or NaN is stored as that.
OpDef division(std::string_view name, BinaryFormula formula, std::string_view reading) {
  OpDef def = binary(name, formula);
  def.open_behaviour = [](const Call& c) -> std::string {
    const bool divides = c.dtype("y") == kInt32 && c.shape("x").count() > 0;
    if (!divides || !find_element(c, "y", [](double y) { return y == 0; })) return {};
    return "an int32 is divided by zero, for which milrun gives 0; MIL leaves the result open";
  };
  def.reading = reading;
  return def;
}

OpDef sub_op() {
  OpDef def = binary("sub", [](double x, double y) { return x - y; });
  def.open_behaviour = [](const Call& c) -> std::string {
    if (c.dtype("x") != kInt32) return {};
    const std::string message = int32_beyond_fp32(c.in("x"));
    return message.empty() ? int32_beyond_fp32(c.in("y")) : message;
  };
  return def;
}

OpDef pow_op() {
  OpDef def = binary("pow", [](double x, double y) { return std::pow(x, y); }, ref::int32_power);
  def.open_behaviour = [](const Call& c) -> std::string {
    const Tensor& base = c.function()[c.op().arguments[c.op().find_argument("x")].value].constant;
    if (!base.defined() || base.count() != 1 || base.at(0) != 2) return {};
    return "the base is the constant 2, for which devices were seen to square the exponent; use exp2";
  };
  def.reading =
      "A negative int32 exponent gives 0 unless the base is 1 or -1. A constant base of 2 is computed as defined, "
      "although devices were seen to square the exponent.";
  return def;
}

Shape selected_shape(const Call& c) { return broadcast(c.shape("cond"), broadcast(c.shape("a"), c.shape("b"))); }

std::string selects_beyond_fp32(const Call& c) {
  if (c.dtype("a") != kInt32) return {};
  const Shape shape = selected_shape(c);
  std::vector<double> selected(shape.count());
  ref::select(c.in("cond"), c.in("a"), c.in("b"), {selected.data(), shape});
  return int32_beyond_fp32({selected.data(), shape});
}

OpDef select_op() {
  return {
      .name = "select",
      .parameters = {input("cond", kBool), input("a", kNumbers | kBool), input("b").like("a")},
      .nature = Nature::kExact,
      .dtypes = dtype_of("a"),
      .shapes = [](const Call& c) { return std::vector{selected_shape(c)}; },
      .reference = [](Call& c) { ref::select(c.in("cond"), c.in("a"), c.in("b"), c.out()); },
      .tuned = tuned_elementwise("select"),
      .open_behaviour = selects_beyond_fp32,
  };
}

}  // namespace

std::vector<OpDef> binary_ops() {
  return {
      with_role(Role::kSum, binary("add", [](double x, double y) { return x + y; })),
      sub_op(),
      with_role(Role::kScaling, binary(
                                    "mul", [](double x, double y) { return x * y; },
                                    [](double x, double y) { return ref::kInt32Arithmetic.multiply(x, y); })),
      division(
          "real_div", [](double x, double y) { return x / y; },
          "An int32 quotient is truncated, and is 0 where y is 0."),
      with_role(Role::kRounding, division(
                                     "floor_div", [](double x, double y) { return std::floor(x / y); },
                                     "Floors the quotient, for floats too. An int32 result is 0 where y is 0.")),
      exact(division(
          "mod", [](double x, double y) { return std::fmod(x, y); },
          "Takes the sign of x, as on a device: mod(-7, 2) is -1, where constant folding gives 1. An int32 result is 0 "
          "where y is 0.")),
      pow_op(),
      exact(binary("maximum", ref::maximum)),
      exact(binary("minimum", ref::minimum)),
      predicate<std::equal_to<>>("equal"),
      predicate<std::not_equal_to<>>("not_equal"),
      predicate<std::greater<>>("greater"),
      predicate<std::greater_equal<>>("greater_equal"),
      predicate<std::less<>>("less"),
      predicate<std::less_equal<>>("less_equal"),
      predicate<std::logical_and<>>("logical_and", kBool),
      predicate<std::logical_or<>>("logical_or", kBool),
      predicate<std::not_equal_to<>>("logical_xor", kBool),
      select_op(),
  };
}

}  // namespace milrun
