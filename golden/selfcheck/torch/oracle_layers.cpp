// The oracle's rules for products, convolutions, pooling and recurrent layers.
#include <cmath>

#include "golden/selfcheck/torch/oracle_rules.h"

namespace milrun::golden::aten {
namespace {

// --- Products.

// `product` is linear in both arguments, and each of its elements has `terms` terms.
template <class Product>
Estimate bilinear(Args a, at::Tensor x, at::Tensor y, const at::Tensor& bias, int64_t terms, const Product& product) {
  if (!x.is_floating_point() && !y.is_floating_point()) return product(x, y) + bias.to(at::kLong);
  x = x.to(at::kDouble);
  y = y.to(at::kDouble);
  return a.sum(product(x, y) + bias, product(magnitude(x), magnitude(y)) + magnitude(bias), terms + 1);
}

Estimate matrix_product(Args a, const at::Tensor& x, const at::Tensor& y, const at::Tensor& bias) {
  return bilinear(a, x, y, bias, x.size(-1), at::matmul);
}

at::Tensor no_bias() { return at::zeros({}, at::kDouble); }

Estimate matmul(Args a) {
  const auto operand = [&](Name name, Name flag) { return a.flag(flag) && a[name].dim() > 1 ? a[name].mT() : a[name]; };
  return matrix_product(a, operand("x", "transpose_x"), operand("y", "transpose_y"), no_bias());
}

Estimate einsum(Args a) {
  const std::vector<at::Tensor> values = a.all("values");
  return bilinear(
      a, values[0], values[1], no_bias(), values[0].size(-1),
      [&](const at::Tensor& x, const at::Tensor& y) { return at::einsum(a.call().text("equation"), {x, y}); });
}

// Each weight lies between what it is with its own score at one end of its interval and all others at the other.
Estimate attention(Args a) {
  const at::Tensor value = a["value"];
  const double scale = 1 / std::sqrt(a["query"].size(-1));
  const Estimate products = matrix_product(a, a["query"], a["key"].mT(), no_bias());
  at::Tensor mask = a.tensor_or("attn_mask", 0);
  if (!mask.is_floating_point()) mask = at::where(mask == 0, -kInfinity, no_bias());
  const at::Tensor scores = products.value * scale + mask;
  const at::Tensor weights = scores.softmax(-1);
  const Estimate result = matrix_product(a, weights, value, no_bias());

  const at::Tensor doubt =
      magnitude(products.slack) * scale + a.error(scores) + a.error(scores - scores.logsumexp(-1, true));
  const auto weights_with = [&](const at::Tensor& shift) {
    return (scores + shift - (scores - shift).logsumexp(-1, true)).exp().clamp_max(1);
  };
  const at::Tensor spread = magnitude(weights_with(doubt) - weights_with(-doubt)) + a.error(weights);
  const at::Tensor overflowed = (products.slack.isinf() | a.overflows(magnitude(scores))).any(-1, true);
  // An infinite value gives NaN or not as its weight underflows or not. A kernel may also normalize last.
  const at::Tensor huge_values = a.overflows(value.abs().nansum(-2, true));
  return Estimate(result.value, result.slack + spread.matmul(magnitude(value))).unless(overflowed | huge_values);
}

// --- Windows.

Sizes spatial(const at::Tensor& x) { return x.sizes().slice(2).vec(); }

Sizes per_axis(Args a, Name name) { return a.integers(name, Sizes(a.call().rank("x") - 2, 1)); }

// Takes (before, after) for each spatial axis, which ATen wants from the last axis on. A negative amount crops.
at::Tensor padded(const at::Tensor& x, const Sizes& amounts, double value = 0) {
  Sizes from_last;
  for (auto i = std::ssize(amounts) - 2; i >= 0; i -= 2)
    from_last.insert(from_last.end(), {amounts[i], amounts[i + 1]});
  return at::constant_pad_nd(x, from_last, value);
}

Sizes reaches(Args a, Sizes kernel) {
  for (size_t i = 0; i < kernel.size(); ++i) kernel[i] = (kernel[i] - 1) * per_axis(a, "dilations")[i] + 1;
  return kernel;
}

Sizes padding(Args a, const Sizes& sizes, const Sizes& reach) {
  const std::string type = a.text("pad_type", "valid");
  Sizes amounts(2 * sizes.size(), 0);
  if (type == "custom") return a.integers("pad", amounts);
  for (size_t i = 0; i < sizes.size() && type != "valid"; ++i) {
    const int64_t stride = per_axis(a, "strides")[i];
    const int64_t last_start = (sizes[i] - 1) / stride * stride;
    const int64_t total = std::max<int64_t>(last_start + reach[i] - sizes[i], 0);
    amounts[2 * i] = type == "same" ? total / 2 : total - total / 2;
    amounts[2 * i + 1] = total - amounts[2 * i];
  }
  return amounts;
}

at::Tensor convolve(Args a, const at::Tensor& x, const at::Tensor& weight, bool transposed) {
  const Sizes none(x.dim() - 2, 0);
  return at::convolution(x, weight, {}, per_axis(a, "strides"), none, per_axis(a, "dilations"), transposed, none,
                         a.integer("groups", 1));
}

at::Tensor channel_bias(Args a) { return along(a.tensor_or("bias", 0), 1, a.call().rank("x")); }

// A kernel may skip the padding or multiply by it, which differ for a weight that is not finite.
Estimate conv(Args a, const at::Tensor& weight) {
  const at::Tensor x = a["x"];
  const Sizes amounts = padding(a, spatial(x), reaches(a, spatial(weight)));
  const auto product = [&](const at::Tensor& image, const at::Tensor& filter) {
    return convolve(a, image, filter, false);
  };
  Estimate result = bilinear(a, padded(x, amounts), weight, channel_bias(a), weight.flatten(1).size(1), product);
  if (weight.isfinite().all().item<bool>()) return result;
  return result.unless(product(padded(at::zeros_like(x), amounts, 1), (~weight.isfinite()).to(at::kDouble)) > 0);
}

Estimate conv_quantized(Args a) {
  const auto per_filter = [&](Name name) { return along(a[name].flatten(), 0, a["weight"].dim()); };
  const at::Tensor steps = a["weight"] * per_filter("quant_scale");
  const Estimate result = conv(a, steps + per_filter("quant_bias"));
  return {result.value, result.slack + conv(a, steps.abs()).slack};
}

Estimate conv_transpose(Args a) {
  const at::Tensor x = a["x"];
  const at::Tensor weight = a["weight"];
  const std::string type = a.text("pad_type", "valid");
  const Sizes given = type == "custom" ? padding(a, spatial(x), {}) : Sizes(2 * (x.dim() - 2), 0);
  const auto product = [&](const at::Tensor& image, const at::Tensor& filter) {
    at::Tensor y = convolve(a, image, filter, true);
    for (int64_t axis = 2; axis < x.dim(); ++axis) {
      const int64_t full = y.size(axis);
      int64_t first = given[2 * axis - 4];
      int64_t size = full - first - given[2 * axis - 3];
      if (type.starts_with("same")) size = x.size(axis) * per_axis(a, "strides")[axis - 2];
      if (a.has("output_shape")) size = a.integers("output_shape")[axis];
      if (type.starts_with("same")) first = std::max<int64_t>(full - size + (type == "same" ? 0 : 1), 0) / 2;
      y = at::constant_pad_nd(y.movedim(axis, -1), {0, first + size}).narrow(-1, first, size).movedim(-1, axis);
    }
    return y;
  };
  return bilinear(a, x, weight, channel_bias(a), weight.numel() / weight.size(1) / a.integer("groups", 1), product);
}

// Pads x with `filler` as far as any window reaches, and runs one of ATen's 3-D pools over it.
template <class Pool>
at::Tensor pooled(Args a, const at::Tensor& x, double filler, const Pool& pool) {
  Sizes kernel = a.integers("kernel_sizes");
  Sizes strides = per_axis(a, "strides");
  Sizes amounts = padding(a, spatial(x), kernel);
  Sizes shape = {x.size(0), x.size(1)};
  for (size_t i = 0; i < kernel.size(); ++i) {
    const int64_t before = amounts[2 * i];
    const int64_t size = spatial(x)[i];
    const double steps = static_cast<double>(before + size + amounts[2 * i + 1] - kernel[i]) / strides[i];
    auto count = static_cast<int64_t>(a.flag("ceil_mode") ? std::ceil(steps) : std::floor(steps)) + 1;
    if (a.flag("ceil_mode") && (count - 1) * strides[i] >= before + size && before + amounts[2 * i + 1] > 0) --count;
    amounts[2 * i + 1] = std::max<int64_t>((count - 1) * strides[i] + kernel[i] - before - size, 0);
    shape.push_back(count);
  }
  at::Tensor planes = padded(x, amounts, filler).flatten(0, 1).unsqueeze(1);
  for (; planes.dim() < 5; planes = planes.unsqueeze(-1)) {
    kernel.push_back(1);
    strides.push_back(1);
  }
  at::Tensor y = pool(planes, kernel, strides);
  for (size_t axis = 2; axis < shape.size(); ++axis) y = y.narrow(axis, 0, shape[axis]);
  return y.reshape(shape);
}

at::Tensor window_sums(Args a, const at::Tensor& x, double filler = 0) {
  return pooled(a, x, filler, [](const at::Tensor& planes, const Sizes& kernel, const Sizes& strides) {
    return at::avg_pool3d(planes, kernel, strides, 0, false, true, /*divisor_override=*/1);
  });
}

Estimate window_sum(Args a, const at::Tensor& x) {
  return a.sum(window_sums(a, x), window_sums(a, magnitude(x)), c10::multiply_integers(a.integers("kernel_sizes")));
}

Estimate avg_pool(Args a) {
  const at::Tensor cells = window_sums(a, at::ones_like(a["x"]), a.flag("exclude_padding_from_average") ? 0 : 1);
  const Estimate total = window_sum(a, a["x"]);
  return {total.value / cells, total.slack / cells.clamp_min(1) + a.error(total.value / cells)};
}

at::Tensor max_pool(Args a) {
  return pooled(a, a["x"], -kInfinity, [](const at::Tensor& planes, const Sizes& kernel, const Sizes& strides) {
    return at::max_pool3d(planes, kernel, strides);
  });
}

// --- Recurrent layers.

at::Tensor activate(const std::string& name, const at::Tensor& x) {
  if (name == "sigmoid") return x.sigmoid();
  if (name == "tanh" || name == "scaled_tanh") return x.tanh();
  if (name == "relu") return x.relu();
  return name == "linear" ? x : (0.2 * x + 0.5).clamp(0, 1);
}

// Runs one direction of a layer. Worst-case bounds compound from step to step until they say nothing, so the slack is
// measured instead: beside the exact state, on a leading axis, run copies in which every sum is moved by its slack.
class Recurrence {
 public:
  static constexpr int64_t kCopies = 4;

  Recurrence(Args a, int side) : a_(a), side_(side), overflowed_(at::zeros({a["x"].size(1), 1}, at::kBool)) {}

  Args arguments() const { return a_; }
  // This direction's weight or bias; a scalar 0 if it is absent.
  at::Tensor weight(const std::string& name) const { return a_.tensor_or(side_ == 1 ? name + "_back" : name, 0); }
  at::Tensor initial(Name name) const {
    return a_[name]
        .narrow(0, 0, a_["x"].size(1))
        .narrow(1, side_ * a_["weight_hh"].size(1), a_["weight_hh"].size(1))
        .repeat({kCopies, 1, 1});
  }
  at::Tensor linear(const at::Tensor& x, const std::string& matrix, const std::string& bias = "") {
    return shaken(matrix_product(a_, x.expand({kCopies, -1, -1}), weight(matrix).t(), weight(bias)));
  }
  at::Tensor activated(Name which, const char* fallback, const at::Tensor& x) {
    return shaken(activate(a_.text(which, fallback), x));
  }
  at::Tensor shaken(const at::Tensor& x) { return shaken(a_.sum(x, magnitude(x), 1)); }
  // Shaken once, by both terms' slack: two separate shakes could cancel where the terms do.
  at::Tensor added(const at::Tensor& p, const at::Tensor& q) {
    return shaken(a_.sum(p + q, magnitude(p) + magnitude(q), 1));
  }
  // The exact copy, with the largest distance of any other, over the units of its sequence.
  Estimate settled(const at::Tensor& copies) const {
    return Estimate(copies[0], 2 * magnitude(copies - copies[0]).amax({0, 2}).unsqueeze(1) + a_.error(copies[0]))
        .unless(overflowed_);
  }

 private:
  at::Tensor shaken(const Estimate& x) {
    overflowed_ |= x.slack[0].isinf().any(-1, true);
    at::Tensor signs = at::randint(2, x.value.sizes(), generator_, at::kDouble) * 2 - 1;
    signs[0] = 0;
    // A zero stays put, unless it is a sum whose terms cancel: a kernel may add those in another order.
    const at::Tensor has_terms = x.slack > 2 * a_.error(at::zeros_like(x.value));
    return x.value + signs * magnitude(x.slack) * ((x.value != 0) | has_terms);
  }

  Args a_;
  int side_;
  at::Tensor overflowed_;
  at::Generator generator_ = at::detail::createCPUGenerator();
};

using States = std::vector<at::Tensor>;  // h, and for an LSTM c.

States rnn_step(Recurrence& r, const at::Tensor& x, const States& states) {
  return {r.activated("activation", "tanh", r.linear(x, "weight_ih", "bias") + r.linear(states[0], "weight_hh"))};
}

States gru_step(Recurrence& r, const at::Tensor& x, const States& states) {
  enum Gate : uint8_t { kReset, kNew, kUpdate };
  const at::Tensor& h = states[0];
  const auto from_state = [&](const at::Tensor& state) { return r.linear(state, "weight_hh", "bias").chunk(3, -1); };
  const std::vector<at::Tensor> input = r.linear(x, "weight_ih", "input_bias").chunk(3, -1);
  const std::vector<at::Tensor> hidden = from_state(h);
  const auto opening = [&](Gate g) { return r.activated("recurrent_activation", "sigmoid", input[g] + hidden[g]); };
  const at::Tensor reset = opening(kReset);
  const at::Tensor update = opening(kUpdate);
  const at::Tensor carried =
      r.arguments().flag("reset_after") ? r.shaken(reset * hidden[kNew]) : from_state(r.shaken(reset * h))[kNew];
  const at::Tensor fresh = r.activated("activation", "tanh", input[kNew] + carried);
  return {r.added((1 - update) * fresh, update * h)};
}

States lstm_step(Recurrence& r, const at::Tensor& x, const States& states) {
  enum Gate : uint8_t { kInput, kForget, kOutput, kCell };
  const std::vector<at::Tensor> sums =
      (r.linear(x, "weight_ih", "bias") + r.linear(states[0], "weight_hh")).chunk(4, -1);
  const auto opening = [&](Gate g, const at::Tensor& cell) {
    const at::Tensor peephole = r.weight("peephole");
    return r.activated("recurrent_activation", "sigmoid",
                       peephole.dim() > 0 ? sums[g] + r.shaken(peephole.chunk(3)[g] * cell) : sums[g]);
  };
  at::Tensor cell = r.added(opening(kForget, states[1]) * states[1],
                            opening(kInput, states[1]) * r.activated("cell_activation", "tanh", sums[kCell]));
  if (r.arguments().has("clip")) cell = cell.clamp(-r.arguments().real("clip"), r.arguments().real("clip"));
  return {r.shaken(opening(kOutput, cell) * r.activated("activation", "tanh", cell)), cell};
}

Estimate join(const std::vector<Estimate>& parts, at::Tensor (*how)(at::TensorList, int64_t), int64_t axis) {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> slacks;
  for (const Estimate& part : parts) {
    values.push_back(part.value);
    slacks.push_back(part.slack);
  }
  return {how(values, axis), how(slacks, axis)};
}

Rule recurrent(States (*step)(Recurrence&, const at::Tensor&, const States&)) {
  return [step](Args a) {
    const at::Tensor x = a["x"];
    const std::string direction = a.text("direction", "forward");
    std::vector<std::vector<Estimate>> sides(a.has("initial_c") ? 3 : 2);
    for (int side = 0; side < (direction == "bidirectional" ? 2 : 1); ++side) {
      const bool backward = side == 1 || direction == "reverse";
      Recurrence r(a, side);
      States states = {r.initial("initial_h")};
      if (a.has("initial_c")) states.push_back(r.initial("initial_c"));
      std::vector<Estimate> sequence;
      for (const at::Tensor& row : (backward ? x.flip(0) : x).unbind()) {
        states = step(r, row, states);
        sequence.push_back(r.settled(states[0]));
      }
      if (!a.flag("output_sequence")) sequence = {r.settled(states[0])};
      if (side == 1) std::ranges::reverse(sequence);
      sides[0].push_back(join(sequence, at::stack, 0));
      for (size_t i = 0; i < states.size(); ++i) sides[i + 1].push_back(r.settled(states[i]));
    }
    Results results;
    for (const std::vector<Estimate>& result : sides) {
      results.push_back(join(result, [](at::TensorList parts, int64_t axis) { return at::cat(parts, axis); }, -1));
    }
    return results;
  };
}

}  // namespace

Rules layer_rules() {
  return {
      {"avg_pool", avg_pool},
      {"conv", [](Args a) { return conv(a, a["weight"]); }},
      {"conv_quantized", conv_quantized},
      {"conv_transpose", conv_transpose},
      {"einsum", einsum},
      {"gru", recurrent(gru_step)},
      {"l2_pool", [](Args a) { return a.rising(at::sqrt, window_sum(a, a["x"].square())); }},
      {"linear", [](Args a) { return matrix_product(a, a["x"], a["weight"].t(), a.tensor_or("bias", 0)); }},
      {"lstm", recurrent(lstm_step)},
      {"matmul", matmul},
      {"max_pool", max_pool},
      {"rnn", recurrent(rnn_step)},
      {"scaled_dot_product_attention", attention},
  };
}

}  // namespace milrun::golden::aten
