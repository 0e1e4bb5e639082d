// The oracle's rules for ops on single elements, for reductions and for normalizations.
#include <cmath>

#include "golden/selfcheck/torch/oracle_rules.h"

namespace milrun::golden::aten {
namespace {

using Binary = at::Tensor (*)(const at::Tensor&, const at::Tensor&);

// IEEE 754 rounds these correctly, so they get no slack.
Rule exact(Unary function) {
  return [function](Args a) { return function(a["x"]); };
}
Rule exact_pair(Binary function) {
  return [function](Args a) { return function(a["x"], a["y"]); };
}
Rule approximate(Unary function) {
  return [function](Args a) { return a.near(function(a["x"].to(at::kDouble))); };
}

// Just below the overflow of sinh and cosh lies that of the exponential that they are made from.
Rule hyperbolic(Unary function) {
  return [function](Args a) {
    const at::Tensor size = a["x"].abs();
    return a.near(function(a["x"])).unless(a.overflows(size.exp()) & ~a.overflows((size - 1).exp()));
  };
}

at::Tensor cast(Args a) {
  const std::string dtype = a.text("dtype");
  if (dtype == "bool") return a["x"] != 0;
  return dtype.starts_with("fp") ? a["x"] : a["x"].nan_to_num(0).clamp(INT32_MIN, INT32_MAX);
}

Rules unary_rules() {
  return {
      {"abs", exact(at::abs)},
      {"acos", approximate(at::acos)},
      {"asin", approximate(at::asin)},
      {"atan", approximate(at::atan)},
      {"atanh", approximate(at::atanh)},
      {"cast", cast},
      {"ceil", exact(at::ceil)},
      {"clip", [](Args a) { return a["x"].maximum(a["alpha"]).minimum(a["beta"]); }},
      {"cos", approximate(at::cos)},
      {"cosh", hyperbolic(at::cosh)},
      {"erf", approximate(at::erf)},
      {"exp", approximate(at::exp)},
      {"exp2", approximate(at::exp2)},
      {"floor", exact(at::floor)},
      {"inverse", [](Args a) { return a.near((a["x"] + a.real("epsilon", 1e-4F)).reciprocal()); }},
      // Rounding x + epsilon moves the logarithm by a fixed amount, however small that is.
      {"log", [](Args a) { return a.near((a["x"] + a.real("epsilon", 1e-45F)).log(), at::ones({}, at::kDouble)); }},
      {"logical_not", exact(at::logical_not)},
      {"round", exact(at::round)},
      {"rsqrt", [](Args a) { return a.near((a["x"] + a.real("epsilon", 1e-12F)).rsqrt()); }},
      {"sign", exact(at::sign)},
      {"sin", approximate(at::sin)},
      {"sinh", hyperbolic(at::sinh)},
      {"sqrt", approximate(at::sqrt)},
      {"square", exact(at::square)},
      {"tan", approximate(at::tan)},
      {"tanh", approximate(at::tanh)},
      {"threshold", [](Args a) { return a["x"].maximum(a["alpha"]); }},
  };
}

// Rounding the quotient may carry it over a whole number.
Estimate floor_div(Args a) {
  if (!a["x"].is_floating_point()) return quotient(a["x"], a["y"], "floor");
  const at::Tensor ratio = a["x"] / a["y"];
  return {ratio.floor(), magnitude(a.rounded(ratio).floor() - ratio.floor())};
}

at::Tensor mod(const at::Tensor& x, const at::Tensor& y) {
  return x.fmod(x.is_floating_point() ? y : y.masked_fill(y == 0, 1));
}

Rules binary_rules() {
  return {
      {"add", [](Args a) { return a["x"] + a["y"]; }},
      {"equal", exact_pair(at::eq)},
      {"floor_div", floor_div},
      {"greater", exact_pair(at::gt)},
      {"greater_equal", exact_pair(at::ge)},
      {"less", exact_pair(at::lt)},
      {"less_equal", exact_pair(at::le)},
      {"logical_and", exact_pair(at::logical_and)},
      {"logical_or", exact_pair(at::logical_or)},
      {"logical_xor", exact_pair(at::logical_xor)},
      {"maximum", exact_pair(at::maximum)},
      {"minimum", exact_pair(at::minimum)},
      {"mod", exact_pair(mod)},
      {"mul", exact_pair(at::mul)},
      {"not_equal", exact_pair(at::ne)},
      {"pow", [](Args a) { return a.near(at::pow(a["x"], a["y"])); }},
      {"real_div", [](Args a) { return quotient(a["x"], a["y"]); }},
      {"sub", [](Args a) { return a["x"] - a["y"]; }},
  };
}

at::Tensor per_channel(Args a, Name name, double fallback = 0) {
  return along(a.tensor_or(name, fallback), 1, a.call().rank("x"));
}

at::Tensor log1p_exp(const at::Tensor& x) { return at::logaddexp(x, at::zeros_like(x)); }

// x times a factor between 0 and 1, which is the difference of two numbers near 1 where x is negative.
Estimate gelu(Args a) {
  const at::Tensor x = a["x"];
  const std::string mode = a.text("mode", "exact");
  if (mode == "sigmoid_approximation") return a.near(x * (1.702 * x).sigmoid(), x);
  return a.near(at::gelu(x, mode == "exact" ? "none" : "tanh"), x);
}

Estimate linear_activation(Args a, double alpha, double beta) {
  const at::Tensor product = a["x"] * alpha;
  return a.near(product + beta, product).unless(a.overflows(magnitude(product)));
}

Estimate sigmoid_hard(Args a) {
  const Estimate line = linear_activation(a, a.real("alpha"), a.real("beta"));
  const at::Tensor value = line.value.clamp(0, 1);
  const at::Tensor slack = line.slack.nan_to_num(0, 0);
  return {value, magnitude((line.value + slack).clamp(0, 1) - (line.value - slack).clamp(0, 1))};
}

// A factor that is flushed to zero takes its product with it.
Estimate scaled(Args a, const at::Tensor& small, const at::Tensor& factor, const at::Tensor& scale = {}) {
  return {small * factor, a.near(small, scale).slack * magnitude(factor) + a.error(at::zeros({}, at::kDouble))};
}

Estimate softplus_parametric(Args a) {
  const at::Tensor power = a["x"] * per_channel(a, "beta");
  return scaled(a, log1p_exp(power), per_channel(a, "alpha"), power * power.sigmoid())
      .unless(a.overflows(magnitude(power)));
}

// The exponential turns the rounding of x - max into a relative error.
Estimate softmax(Args a) {
  const at::Tensor x = a["x"];
  const int64_t axis = a.integer("axis", -1);
  if (x.numel() == 0) return x;
  const at::Tensor y = x.softmax(axis);
  return a.near(y, y * (magnitude(x - x.amax(axis, true)) + a.growth(x.size(axis))));
}

Rules activation_rules() {
  const auto leaky = [](const at::Tensor& x, const at::Tensor& alpha) { return at::where(x >= 0, x, x * alpha); };
  return {
      {"clamped_relu", [=](Args a) { return a.near(leaky(a["x"], a["alpha"]).minimum(a["beta"])); }},
      {"elu", [](Args a) { return a.near(at::elu(a["x"], a.real("alpha")), a["alpha"] * (a["x"] < 0)); }},
      {"gelu", gelu},
      {"leaky_relu", [=](Args a) { return a.near(leaky(a["x"], a["alpha"])); }},
      {"linear_activation", [](Args a) { return linear_activation(a, a.real("alpha"), a.real("beta")); }},
      {"prelu", [](Args a) { return a.near(at::where(a["x"] > 0, a["x"], a["x"] * per_channel(a, "alpha"))); }},
      {"relu", exact(at::relu)},
      {"relu6", exact(at::relu6)},
      {"scaled_tanh", [](Args a) { return scaled(a, (a["x"] * a["beta"]).tanh(), a["alpha"]); }},
      {"sigmoid", approximate(at::sigmoid)},
      {"sigmoid_hard", sigmoid_hard},
      {"silu", [](Args a) { return scaled(a, a["x"].sigmoid(), a["x"]); }},
      {"softmax", softmax},
      {"softplus", approximate(log1p_exp)},
      {"softplus_parametric", softplus_parametric},
      {"softsign", approximate([](const at::Tensor& x) { return x / (1 + x.abs()); })},
      {"thresholded_relu", [](Args a) { return a["x"].masked_fill(a["x"] < a["alpha"], 0); }},
  };
}

// x with the chosen axes moved to the end and merged. ATen takes an empty list of axes to mean all of them.
at::Tensor rows_of(const at::Tensor& x, const Sizes& axes) {
  at::Tensor rows = x.unsqueeze(-1);
  for (size_t moved = 0; moved < axes.size(); ++moved) rows = rows.movedim(axes[moved] - moved, -1);
  return rows.flatten(x.dim() - axes.size());
}

Rule reduction(Estimate (*reduce)(Args, const at::Tensor& rows)) {
  return [reduce](Args a) {
    const at::Tensor x = a["x"];
    const Sizes axes = a.axes("axes", x.dim());
    Estimate result = reduce(a, rows_of(x, axes));
    for (const int64_t axis : a.flag("keep_dims") ? axes : Sizes()) {
      if (result.slack.defined()) result.slack = result.slack.unsqueeze(axis);
      result.value = result.value.unsqueeze(axis);
    }
    return result;
  };
}

Estimate sum(Args a, const at::Tensor& rows) { return a.sum(rows.sum(-1), magnitude(rows).sum(-1), rows.size(-1)); }

// A float formula on integers is truncated at the end.
at::Tensor reals(const at::Tensor& x) { return x.to(at::kDouble); }

Estimate log_sum(Args a, const at::Tensor& rows) {
  const Estimate total = sum(a, reals(rows));
  // A sum that cancels to nothing could have either sign.
  return a.rising(at::log, total).unless((total.value.abs() <= total.slack) & (rows != 0).any(-1));
}

Estimate log_sum_exp(Args a, const at::Tensor& rows) {
  return a.near(reals(rows).logsumexp(-1), at::full({}, 1 + a.growth(rows.size(-1)), at::kDouble));
}

Estimate mean(Args a, const at::Tensor& rows) {
  if (!rows.is_floating_point()) return quotient(rows.sum(-1), at::full({}, rows.size(-1), at::kLong));
  return {rows.mean(-1), sum(a, rows).slack / std::max<int64_t>(rows.size(-1), 1) + a.error(rows.mean(-1))};
}

// In some order the large factors alone may overflow, or the small ones underflow.
Estimate product(Args a, const at::Tensor& rows) {
  const at::Tensor value = rows.prod(-1);
  if (!rows.is_floating_point()) return value;
  const at::Tensor sizes = magnitude(rows).masked_fill(magnitude(rows) == 0, 1);
  return a.near(value, value * a.growth(rows.size(-1)))
      .unless(a.overflows(sizes.clamp_min(1).prod(-1)) | a.underflows(sizes.clamp_max(1).prod(-1)));
}

// The extreme of nothing is the identity of the reduction.
at::Tensor with_identity(const at::Tensor& rows, double sign) {
  const at::Tensor padded = at::constant_pad_nd(reals(rows), {0, 1}, sign * kInfinity);
  return rows.is_floating_point() ? padded : padded.clamp(INT32_MIN, INT32_MAX);
}

Rules reduction_rules() {
  using Rows = const at::Tensor&;
  return {
      {"reduce_argmax", [](Args a) { return a["x"].argmax(a.integer("axis", -1), a.flag("keep_dims")); }},
      {"reduce_argmin", [](Args a) { return a["x"].argmin(a.integer("axis", -1), a.flag("keep_dims")); }},
      {"reduce_l1_norm", reduction([](Args a, Rows x) { return sum(a, x.abs()); })},
      {"reduce_l2_norm", reduction([](Args a, Rows x) { return a.rising(at::sqrt, sum(a, reals(x).square())); })},
      {"reduce_log_sum", reduction(log_sum)},
      {"reduce_log_sum_exp", reduction(log_sum_exp)},
      {"reduce_max", reduction([](Args, Rows x) { return Estimate(with_identity(x, -1).amax(-1)); })},
      {"reduce_mean", reduction(mean)},
      {"reduce_min", reduction([](Args, Rows x) { return Estimate(with_identity(x, 1).amin(-1)); })},
      {"reduce_prod", reduction(product)},
      {"reduce_sum", reduction(sum)},
      {"reduce_sum_square", reduction([](Args a, Rows x) { return sum(a, x.square()); })},
  };
}

// gamma and beta broadcast against x. The mean's error counts in standard deviations.
Estimate standardized(Args a, const Sizes& axes, const at::Tensor& gamma, const at::Tensor& beta) {
  const at::Tensor x = a["x"];
  if (x.numel() == 0) return x;
  const double epsilon = a.real("epsilon", 1e-5F);
  const at::Tensor rows = rows_of(x, axes);
  const int64_t length = rows.size(-1);
  const at::Tensor places = rows_of(at::arange(x.numel()).view_as(x), axes);
  const auto restored = [&](const at::Tensor& y) {
    return at::empty_like(x, y.dtype()).put_(places, y.expand_as(rows));
  };

  const at::Tensor centred = rows - rows.mean(-1, true);
  const at::Tensor variance = centred.square().mean(-1, true) + epsilon;
  const at::Tensor unit = at::layer_norm(centred, {length}, {}, {}, epsilon);
  const at::Tensor total = magnitude(rows).sum(-1, true);
  const at::Tensor scale = (total / length * variance.rsqrt() + unit.abs()) * a.growth(length);
  const at::Tensor open = a.overflows(total) | a.overflows(magnitude(variance) * length) | a.underflows(variance);
  const at::Tensor scaled_unit = restored(unit) * gamma;
  return a.near(scaled_unit + beta, restored(scale) * gamma)
      .unless(restored(open) | a.overflows(magnitude(scaled_unit)));
}

Estimate layer_norm(Args a) {
  const at::Tensor x = a["x"];
  const Sizes axes = a.axes("axes", x.dim());
  Sizes spread(x.dim(), 1);
  for (const int64_t axis : axes) spread[axis] = x.size(axis);
  const auto affine = [&](Name name, double none) {
    return a.has(name) ? a[name].view(spread) : a.tensor_or(name, none);
  };
  return standardized(a, axes, affine("gamma", 1), affine("beta", 0));
}

Estimate instance_norm(Args a) {
  Sizes spatial;
  for (int64_t axis = 2; axis < a.call().rank("x"); ++axis) spatial.push_back(axis);
  return standardized(a, spatial, per_channel(a, "gamma", 1), per_channel(a, "beta"));
}

// A kernel may normalize before it scales, or fold the four parameters into one factor and one offset.
Estimate batch_norm(Args a) {
  const at::Tensor x = a["x"];
  const at::Tensor mean = per_channel(a, "mean");
  const at::Tensor normalizer = (per_channel(a, "variance") + a.real("epsilon", 1e-5F)).rsqrt();
  const at::Tensor factor = normalizer * per_channel(a, "gamma", 1);
  const at::Tensor reach = magnitude(x) + magnitude(mean);
  const at::Tensor largest_factor = normalizer.fmax(factor.abs()).clamp_min(1);
  return a.near((x - mean) * factor + per_channel(a, "beta"), reach * factor)
      .unless(a.overflows(reach.clamp_min(1) * largest_factor));
}

// x / (base + sum)^power, where the sum is of `terms` squares.
Estimate divided_by_squares(Args a, const at::Tensor& squares, const at::Tensor& base, double power, int64_t terms) {
  const at::Tensor y = a["x"] / base.pow(power);
  return a.near(y, y * (std::abs(power) * a.growth(terms) + 1))
      .unless(a.overflows(magnitude(squares)) | a.overflows(magnitude(base.pow(power))) | a.underflows(base));
}

Estimate l2_norm(Args a) {
  const at::Tensor x = a["x"];
  const at::Tensor squares = x.square().sum({-3, -2, -1}, true);
  return divided_by_squares(a, squares, squares + a.real("epsilon", 1e-6F), 0.5, x.flatten(-3).size(-1));
}

// As in PyTorch, an even window has its extra channel in front.
Estimate local_response_norm(Args a) {
  const at::Tensor x = a["x"];
  if (x.numel() == 0) return x;
  const int64_t size = a.integer("size");
  const at::Tensor padded = at::constant_pad_nd(x.square().movedim(1, -1), {size / 2, (size - 1) / 2});
  const at::Tensor squares = padded.unfold(-1, size, 1).sum(-1).movedim(-1, 1);
  const at::Tensor base = a.real("k", 1) + a.real("alpha", 1e-4F) / size * squares;
  return divided_by_squares(a, squares, base, a.real("beta", 0.75), size);
}

}  // namespace

Rules elementwise_rules() {
  Rules rules = {
      {"batch_norm", batch_norm},
      {"instance_norm", instance_norm},
      {"l2_norm", l2_norm},
      {"layer_norm", layer_norm},
      {"local_response_norm", local_response_norm},
  };
  for (const auto family : {unary_rules, binary_rules, activation_rules, reduction_rules}) rules.merge(family());
  return rules;
}

}  // namespace milrun::golden::aten
