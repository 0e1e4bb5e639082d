#include <cmath>
#include <limits>

#include "kernels/reference/elementwise.h"
#include "kernels/reference/reduction.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/reduction_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

using Formula = double (*)(double);

OpDef with_alpha(std::string_view name) {
  return {.name = name, .versions = {kIos15, kIos17}, .parameters = {input("x", kFloats), float_parameter("alpha")}};
}

OpDef with_alpha_and_beta(std::string_view name) {
  OpDef def = with_alpha(name);
  def.parameters.push_back(parameter("beta").like("alpha"));
  return def;
}

// Like `pointwise`, with an alpha and a beta for each channel.
OpDef per_channel(OpDef def, double (*formula)(double, double, double)) {
  def.shapes = [](const Call& c) {
    require_rank(c, "x", 3);
    require_shape(c, "alpha", {c.shape("x")[1]});
    require_shape(c, "beta", {c.shape("x")[1]});
    return std::vector{c.shape("x")};
  };
  def.reference = [formula](Call& c) {
    const ref::In alpha = c.in("alpha");
    const ref::In beta = c.optional_in("beta").value_or(alpha);
    ref::map_channels(c.in("x"), [&](double x, int64_t i) { return formula(x, alpha[i], beta[i]); }, c.out());
  };
  def.tuned = tuned_elementwise(def.name);
  return def;
}

Formula gelu_formula(const Call& c) {
  constexpr Formula kFormulas[] = {ref::gelu, ref::gelu_by_tanh, ref::gelu_by_sigmoid};
  return kFormulas[c.choice("mode", {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"})];
}

OpDef gelu_op() {
  return {
      .name = "gelu",
      .parameters = {input("x", kFloats), parameter("mode", kString).or_default("EXACT")},
      .shapes =
          [](const Call& c) {
            gelu_formula(c);
            return std::vector{c.shape("x")};
          },
      .reference = [](Call& c) { std::ranges::transform(c.in("x"), c.out().begin(), gelu_formula(c)); },
      .tuned = tuned_elementwise("gelu"),
  };
}

OpDef softplus_op() {
  OpDef def = unary("softplus", kFloats, ref::softplus);
  def.open_behaviour = [](const Call& c) -> std::string {
    if (c.dtype("x") != kFp16) return {};
    const auto large = find_element(c, "x", [](double x) { return x > 10.4; });
    return large ? str("x holds ", *large, "; above 10.4 the Neural Engine was seen to give 0 at fp16") : "";
  };
  def.reading = "Does not overflow for large x, as on a device's CPU.";
  return def;
}

std::string softmax_of_nothing(const Call& c) {
  const auto all_masked = [](ref::Values row) { return ref::largest(row) == -std::numeric_limits<double>::infinity(); };
  if (!ref::any_group(c.in("x"), AxisSet().set(single_axis(c)), all_masked)) return {};
  return "a whole row of x is -inf, for which milrun gives NaN; MIL leaves the result open";
}

OpDef softmax_op() {
  return {
      .name = "softmax",
      .parameters = {input("x", kFloats), parameter("axis", kInt32).or_default(-1)},
      .shapes =
          [](const Call& c) {
            single_axis(c);
            return std::vector{c.shape("x")};
          },
      .reference = [](Call& c) { ref::map_groups(c.in("x"), AxisSet().set(single_axis(c)), ref::softmax, c.out()); },
      .tuned = tuned_softmax(),
      .open_behaviour = softmax_of_nothing,
      .reading = "A row that is all -inf gives NaN, as in PyTorch.",
  };
}

}  // namespace

std::vector<OpDef> activation_ops() {
  return {
      pointwise(with_alpha_and_beta("clamped_relu"),
                [](double x, double alpha, double beta) { return ref::minimum(ref::leaky_relu(x, alpha), beta); }),
      pointwise(with_alpha("elu"), [](double x, double alpha, double) { return x < 0 ? alpha * std::expm1(x) : x; }),
      gelu_op(),
      pointwise(with_alpha("leaky_relu"), [](double x, double alpha, double) { return ref::leaky_relu(x, alpha); }),
      pointwise(with_alpha_and_beta("linear_activation"),
                [](double x, double alpha, double beta) { return alpha * x + beta; }),
      per_channel(with_alpha("prelu"), [](double x, double alpha, double) { return ref::leaky_relu(x, alpha); }),
      exact(unary("relu", kFloats, ref::relu)),
      exact(unary("relu6", kFloats, [](double x) { return ref::clip(x, 0, 6); })),
      pointwise(with_alpha_and_beta("scaled_tanh"),
                [](double x, double alpha, double beta) { return alpha * std::tanh(beta * x); }),
      unary("sigmoid", kFloats, ref::sigmoid),
      pointwise(with_alpha_and_beta("sigmoid_hard"),
                [](double x, double alpha, double beta) { return ref::clip(alpha * x + beta, 0, 1); }),
      unary("silu", kFloats, [](double x) { return x * ref::sigmoid(x); }),
      softmax_op(),
      softplus_op(),
      per_channel(with_alpha_and_beta("softplus_parametric"),
                  [](double x, double alpha, double beta) { return alpha * ref::softplus(beta * x); }),
      unary("softsign", kFloats, [](double x) { return x / (1 + std::abs(x)); }),
      exact(
          pointwise(with_alpha("thresholded_relu"), [](double x, double alpha, double) { return x < alpha ? 0 : x; })),
  };
}

}  // namespace milrun
