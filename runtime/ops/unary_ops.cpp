#include <cmath>

#include "runtime/ops/numeric_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

OpDef with_epsilon(std::string_view name, double default_epsilon, double (*formula)(double, double, double)) {
  return pointwise({.name = name,
                    .versions = {kIos15, kIos17},
                    .parameters = {input("x", kFloats), float_parameter("epsilon").or_default(default_epsilon)},
                    .reading = "Adds `epsilon` to x first."},
                   formula);
}

OpDef abs_op() {
  OpDef def = exact(unary("abs", kNumbers, [](double x) { return std::abs(x); }));
  def.open_behaviour = [](const Call& c) { return c.dtype("x") == kInt32 ? int32_beyond_fp32(c.in("x")) : ""; };
  return def;
}

OpDef round_op() {
  OpDef def = exact(unary("round", kFloats, [](double x) { return std::nearbyint(x); }));
  def.open_behaviour = [](const Call& c) {
    const auto half = find_element(c, "x", [](double x) { return std::abs(x - std::trunc(x)) == 0.5; });
    return half ? str("x holds ", *half, ", which milrun rounds to even; compute units differ on halves") : "";
  };
  def.reading = "Halves go to the even neighbour, as on a device's CPU.";
  return def;
}

OpDef sign_op() {
  OpDef def = exact(unary("sign", kNumbers, [](double x) { return x > 0 ? 1.0 : x < 0 ? -1.0 : 0.0; }));
  def.reading = "NaN gives 0, as in PyTorch.";
  return def;
}

OpDef square_op() {
  return {
      .name = "square",
      .parameters = {input("x", kNumbers)},
      .reference =
          [](Call& c) {
            const ref::Arithmetic arithmetic = arithmetic_of(c, {"x"});
            std::ranges::transform(c.in("x"), c.out().begin(), [=](double x) { return arithmetic.multiply(x, x); });
          },
      .tuned = tuned_elementwise("square"),
  };
}

OpDef clip_op() {
  return pointwise(
      {.name = "clip",
       .versions = {kIos15, kIos17},
       .parameters = {input("x", kFloats), parameter("alpha").like("x"), parameter("beta").like("x")},
       .nature = Nature::kExact,
       .open_behaviour = [](const Call& c) -> std::string {
         if (!std::isnan(c.real("alpha")) && !std::isnan(c.real("beta"))) return {};
         return "a bound is NaN, for which milrun gives NaN; compute units differ";
       },
       .reading = "min(max(x, alpha), beta), so `beta` wins where the bounds cross. A NaN bound gives NaN."},
      ref::clip);
}

OpDef threshold_op() {
  return pointwise({.name = "threshold",
                    .parameters = {input("x", kNumbers), parameter("alpha").like("x")},
                    .nature = Nature::kExact},
                   [](double x, double alpha, double) { return ref::maximum(x, alpha); });
}

std::vector<DType> cast_dtype(const Call& c) {
  const DTypeSet admitted = c.op().def->find_parameter("x", c.opset())->rule(c.opset()).dtypes;
  const std::optional<DType> target = dtype_named(c.text("dtype"));
  if (target && admitted.contains(*target)) return {*target};
  throw Error("dtype is '", c.text("dtype"), "', but in ", c.opset(), " must be one of: ", join(admitted.members()));
}

// Storing the result does the rest: it rounds a float, and truncates and wraps an integer.
void cast(Call& c) {
  const bool saturates = is_integer(c.result_dtype());
  const double lowest = lowest_value(kInt32);
  const double highest = highest_value(kInt32);
  std::ranges::transform(c.in("x"), c.out().begin(),
                         [=](double x) { return saturates ? ref::clip(x, lowest, highest) : x; });
}

std::string cast_out_of_range(const Call& c) {
  const DType target = c.result_dtype();
  if (!is_integer(target)) return {};
  const double below = lowest_value(target) - 1;
  const double above = highest_value(target) + 1;
  const auto outside = find_element(c, "x", [=](double x) { return std::isnan(x) || x <= below || x >= above; });
  return outside ? str("x holds ", *outside, ", which ", target, " cannot; MIL leaves the result open") : "";
}

OpDef cast_op() {
  return {
      .name = "cast",
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kNumbers | kBool).widened(kIos17, kSmallIntegers), parameter("dtype", kString)},
      .role = Role::kCast,
      .dtypes = cast_dtype,
      .reference = cast,
      .tuned = tuned_cast,
      .open_behaviour = cast_out_of_range,
      .reading =
          "A float becomes an integer by truncation. NaN gives 0, and anything beyond int32 its nearest end. Narrower "
          "integers then wrap, as on a device: -12 becomes 65524 in uint16.",
  };
}

}  // namespace

std::vector<OpDef> unary_ops() {
  return {
      abs_op(),
      unary("acos", kFloats, [](double x) { return std::acos(x); }),
      unary("asin", kFloats, [](double x) { return std::asin(x); }),
      unary("atan", kFloats, [](double x) { return std::atan(x); }),
      unary("atanh", kFloats, [](double x) { return std::atanh(x); }),
      cast_op(),
      with_role(Role::kRounding, exact(unary("ceil", kFloats, [](double x) { return std::ceil(x); }))),
      clip_op(),
      unary("cos", kFloats, [](double x) { return std::cos(x); }),
      unary("cosh", kFloats, [](double x) { return std::cosh(x); }),
      unary("erf", kFloats, [](double x) { return std::erf(x); }),
      unary("exp", kFloats, [](double x) { return std::exp(x); }),
      unary("exp2", kNumbers, [](double x) { return std::exp2(x); }),
      with_role(Role::kRounding, exact(unary("floor", kFloats, [](double x) { return std::floor(x); }))),
      with_epsilon("inverse", 1e-4, [](double x, double epsilon, double) { return 1 / (x + epsilon); }),
      with_epsilon("log", 1e-45, [](double x, double epsilon, double) { return std::log(x + epsilon); }),
      exact(unary("logical_not", kBool, [](double x) { return 1 - x; })),
      with_role(Role::kRounding, round_op()),
      with_epsilon("rsqrt", 1e-12, [](double x, double epsilon, double) { return 1 / std::sqrt(x + epsilon); }),
      with_role(Role::kChoice, sign_op()),
      unary("sin", kFloats, [](double x) { return std::sin(x); }),
      unary("sinh", kFloats, [](double x) { return std::sinh(x); }),
      unary("sqrt", kFloats, [](double x) { return std::sqrt(x); }),
      square_op(),
      unary("tan", kFloats, [](double x) { return std::tan(x); }),
      unary("tanh", kFloats, [](double x) { return std::tanh(x); }),
      threshold_op(),
  };
}

}  // namespace milrun
