// Calls of the ops that compute: on elements, over axes and windows, and in layers.
#include "golden/selfcheck/fuzz/generators.h"
#include "runtime/ops/registry.h"

namespace milrun::golden {
namespace {

using Integers = Draw::Integers;
using enum Draw::Values;

void give_epsilon(Draw& d) {
  if (d.wants("epsilon")) d.number("epsilon", d.pick({1e-5, 1e-3, 0.5, 1e-12, 0.0}));
}

// --- Elements and axes.

// Serves every op whose parameters are x and some scalars.
void pointwise(Draw& d) {
  d.data("x", d.shape(0, 5));
  for (const char* name : {"alpha", "beta"}) d.optional_data(name, {}, d.chance(0.2) ? kAny : kModerate);
  give_epsilon(d);
  d.word("mode", {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"});
}

void binary(Draw& d) {
  const Shape shape = d.shape(0, 5);
  d.data("x", d.broadcastable(shape));
  d.data("y", d.broadcastable(shape));
}

void cast(Draw& d) {
  d.data("x", d.shape(0, 5));
  if (d.since(kIos17) && d.chance(0.5)) {
    d.word("dtype", {"int8", "uint8", "int16", "uint16"});
  } else {
    d.word("dtype", {"fp32", "fp16", "int32", "bool"});
  }
}

void reduction(Draw& d) {
  const bool finds_index = d.offers("axis");
  const int rank = give_x(d, 1, 5, finds_index ? 1 : 0).rank();
  if (finds_index) d.axis("axis", rank);
  if (d.wants("axes")) d.axes("axes", rank);
  d.flag("keep_dims");
  d.word("output_dtype", {"int32", "uint16"});
}

// x, and vectors with one element for each of its channels.
Generator per_channel(int lowest_rank, int highest_rank) {
  return [=](Draw& d) {
    const Shape channels{give_x(d, lowest_rank, highest_rank)[1]};
    for (const char* name : {"alpha", "beta", "gamma", "mean"}) d.optional_data(name, channels, kModerate);
    d.optional_data("variance", channels, kPositive);
    give_epsilon(d);
  };
}

void layer_norm(Draw& d) {
  const Shape x = give_x(d, 1);
  Shape normalized = x;
  if (d.chance(0.5)) {
    d.list("axes", {-1});
    normalized = {x[-1]};
  } else if (d.wants("axes")) {
    Integers axes = d.axes("axes", x.rank());
    std::ranges::sort(axes);
    normalized = {};
    for (const int64_t axis : axes) normalized.push_back(x[axis]);
  }
  for (const char* name : {"gamma", "beta"}) d.optional_data(name, normalized, kModerate);
  give_epsilon(d);
}

void l2_norm(Draw& d) {
  give_x(d, 3);
  give_epsilon(d);
}

void local_response_norm(Draw& d) {
  give_x(d, 3, 4);
  d.number("size", d.integer(1, 6));
  for (const char* name : {"alpha", "beta", "k"}) d.optional_data(name, {}, kPositive);
}

// --- Products.

struct ProductSizes {
  int64_t rows, inner, columns;
};

// All three may be large at once, though no operand grows far beyond the budget.
ProductSizes product_sizes(Draw& d, int64_t work, int64_t lowest_size = 0) {
  const Shape left = d.shape(2, 2, lowest_size, work);
  const int64_t longest = std::max<int64_t>(std::ranges::max(left), 1);
  return {left[0], left[1], d.size(lowest_size, std::min<int64_t>(20 + left.count() / 2, 400'000 / work / longest))};
}

Shape batch_shape(Draw& d, int lowest_rank, int highest_rank) {
  return Shape(d.integers(d.integer(lowest_rank, highest_rank), d.chance(0.02) ? 0 : 1, 3));
}

void linear(Draw& d) {
  const auto [rows, inner, columns] = product_sizes(d, 2);
  d.data("x", d.chance(0.15) ? Shape{inner} : batch_shape(d, 0, 1).joined({rows, inner}));
  d.data("weight", {columns, inner});
  d.optional_data("bias", {columns});
}

void matmul(Draw& d) {
  const Shape batch = batch_shape(d, 0, 2);
  const auto [rows, inner, columns] = product_sizes(d, std::max<int64_t>(batch.count(), 2));
  const Draw::Name constant_one = d.pick({"y", "x"});
  const auto operand = [&](Draw::Name name, Draw::Name transposes, const Shape& matrix, int64_t length) {
    const Shape shape = d.chance(0.1)
                            ? Shape{length}
                            : d.broadcastable(batch).joined(d.flag(transposes) ? Shape{matrix[1], matrix[0]} : matrix);
    const Tensor values = d.values(d.dtype(name), shape);
    // The dtypes may differ only between a constant and a computed operand.
    if (d.dtype("x") == d.dtype("y")) return d.give(name, values);
    d.refer(name, d.value(values, /*is_constant=*/name == constant_one));
  };
  operand("x", "transpose_x", {rows, inner}, inner);
  operand("y", "transpose_y", {inner, columns}, inner);
}

void einsum(Draw& d) {
  const Shape batch = batch_shape(d, 0, 1);
  const int64_t height = d.integer(1, 3);
  const auto [rows, inner, columns] = product_sizes(d, 8);
  const auto or_one = [&](int64_t size) { return d.chance(0.2) ? 1 : size; };
  for (const Shape& matrix : {Shape{rows, inner}, Shape{inner, columns}}) {
    d.data("values",
           (batch.rank() > 0 ? Shape{or_one(batch[0])} : batch).joined({matrix[0], or_one(height), matrix[1]}));
  }
  d.word("equation", {batch.rank() > 0 ? "nchw,nwhu->nchu" : "chw,whr->chr"});
}

void attention(Draw& d) {
  const Shape batch = batch_shape(d, 1, 2);
  const auto [queries, width, keys] = product_sizes(d, 16, 1);
  d.data("query", batch.joined({queries, width}));
  d.data("key", batch.joined({keys, width}));
  d.data("value", batch.joined({keys, d.size(1, width + 4)}));
  if (!d.wants("attn_mask")) return;
  if (d.dtype("attn_mask") != kBool) d.fix_dtype("attn_mask", d.dtype("query"));
  d.data("attn_mask", d.broadcastable(batch.joined({queries})).joined({keys}));
}

// --- Windows.

// Models mostly use one value for all axes, and kernels have fast paths for that.
Integers per_axis(Draw& d, int axes, std::initializer_list<int64_t> options) {
  Integers values(axes, d.pick(options));
  if (d.chance(0.3)) std::ranges::generate(values, [&] { return d.pick(options); });
  return values;
}

Integers optional_per_axis(Draw& d, Draw::Name name, int axes, std::initializer_list<int64_t> options) {
  Integers values(axes, 1);
  if (d.wants(name)) d.list(name, values = per_axis(d, axes, options));
  return values;
}

struct Window {
  Shape kernel, reach, strides;
  std::string pad_type;
  Shape padding;  // Of both sides together, if it is custom.
};

Window give_window(Draw& d, int axes, bool is_symmetric, bool has_same_lower) {
  Window window{.kernel = Shape(per_axis(d, axes, {1, 3, 2, 3, axes == 3 ? 1 : 5})),
                .strides = Shape(optional_per_axis(d, "strides", axes, {1, 2, 1, 2, 3})),
                .padding = Shape::filled(axes, 0)};
  const Integers dilations = optional_per_axis(d, "dilations", axes, {1, 1, 1, 2, 3});
  for (int i = 0; i < axes; ++i) window.reach.push_back((window.kernel[i] - 1) * dilations[i] + 1);
  window.pad_type = d.word("pad_type", {"valid", "custom", is_symmetric ? "custom" : "same",
                                        has_same_lower && !is_symmetric ? "same_lower" : "custom"});
  if (window.pad_type != "custom") return window;
  const Integers before = per_axis(d, axes, {0, 1, 1, 2, 3});
  const Integers after = is_symmetric || !d.chance(0.4) ? before : per_axis(d, axes, {0, 1, 2});
  Integers amounts;
  for (int i = 0; i < axes; ++i) {
    amounts.insert(amounts.end(), {before[i], after[i]});
    window.padding[i] = before[i] + after[i];
  }
  d.list("pad", amounts);
  return window;
}

// [N, C, ...], with room for at least one window.
Shape image_for(Draw& d, const Window& window, int64_t work) {
  const int axes = window.kernel.rank();
  Shape x = d.shape(axes + 1, axes + 1, 1, work).inserted(0, d.chance(0.01) ? 0 : d.pick({1, 1, 2}));
  for (int i = 0; i < axes && !window.pad_type.starts_with("same"); ++i) {
    x[2 + i] += std::max<int64_t>(window.reach[i] - window.padding[i] - 1, 0);
  }
  return x;
}

struct Channels {
  int64_t groups, in_per_group, out_per_group;
};

Channels give_groups(Draw& d, Shape& x) {
  const int64_t groups = d.pick<int64_t>({1, 1, x[1], std::min<int64_t>(d.integer(2, 3), x[1])});
  d.number("groups", groups);
  x[1] -= x[1] % groups;
  return {groups, x[1] / groups,
          groups == x[1] && groups > 1 ? d.pick({1, 1, 2}) : d.size(1, x.count() > 400 ? 70 : 20)};
}

int spatial_axes(Draw& d, int most) { return d.pick({1, 2, 2, most}); }

// The shapes of an image network, for which kernels have methods of their own.
void network_conv(Draw& d) {
  const int64_t channels = 16 * d.integer(1, 4);
  const bool is_depthwise = d.chance(0.25);
  const int64_t filters = is_depthwise ? channels : 16 * d.integer(1, 5);
  const int64_t kernel = is_depthwise ? d.pick({3, 3, 5, 7}) : d.pick({1, 3, 3, 3});
  const int64_t side = d.integer(std::max<int64_t>(kernel, 5), 19);
  d.data("x", {d.pick({1, 1, 2}), channels, side, side + d.integer(0, 5)});
  d.data("weight", {filters, is_depthwise ? 1 : channels, kernel, kernel}, d.chance(0.3) ? kAny : kModerate);
  d.optional_data("bias", {filters}, kModerate);
  d.number("groups", is_depthwise ? channels : 1);
  d.list("strides", Integers(2, d.chance(0.2) ? 2 : 1));
  d.word("pad_type", {"valid", "same"});
}

void conv(Draw& d) {
  const Window window = give_window(d, spatial_axes(d, 3), false, d.since(kIos16));
  Shape x = image_for(d, window, 8);
  const Channels channels = give_groups(d, x);
  const int64_t filters = channels.groups * channels.out_per_group;
  d.data("x", x);
  d.data("weight", Shape{filters, channels.in_per_group}.joined(window.kernel));
  d.optional_data("bias", {filters});
  if (!d.offers("quant_scale")) return;
  d.word("quantization_type", {"linear"});
  d.number("nbits", 8);
  for (const char* name : {"quant_scale", "quant_bias"})
    d.data(name, d.chance(0.5) ? Shape{filters} : Shape(), kModerate);
}

void conv_transpose(Draw& d) {
  const int axes = spatial_axes(d, 3);
  const Window window = give_window(d, axes, false, false);
  Shape x = d.shape(axes + 1, axes + 1, 1, 64).inserted(0, d.pick({1, 1, 2}));
  const Channels channels = give_groups(d, x);
  Integers output = {x[0], channels.groups * channels.out_per_group};
  for (int i = 0; i < axes; ++i) {
    const auto natural = [&] { return (x[2 + i] - 1) * window.strides[i] + window.reach[i] - window.padding[i]; };
    while (natural() < 1) ++x[2 + i];
    const int64_t extra = d.integer(0, window.strides[i] - 1);
    output.push_back(window.pad_type == "same" ? x[2 + i] * window.strides[i] - extra : natural() + extra);
  }
  d.data("x", x);
  d.data("weight", Shape{x[1], channels.out_per_group}.joined(window.kernel));
  d.optional_data("bias", {output[1]});
  if (d.chance(0.4)) d.list("output_shape", output);
}

Generator pool(int most_axes) {
  return [most_axes](Draw& d) {
    const int axes = spatial_axes(d, most_axes);
    const Window window = give_window(d, axes, axes < 3 && d.flag("ceil_mode"), d.since(kIos16));
    d.data("x", image_for(d, window, 2));
    d.list("kernel_sizes", {window.kernel.begin(), window.kernel.end()});
    d.flag("exclude_padding_from_average");
  };
}

// --- Recurrent layers.

Generator recurrent(int64_t gates) {
  return [gates](Draw& d) {
    const bool is_lstm = d.offers("initial_c");
    const bool two_ways =
        d.word("direction", {"forward", "reverse", is_lstm ? "bidirectional" : "forward"}) == "bidirectional";
    const Shape x = {d.size(1, 4), d.size(0, 3), d.size(1, 33)};
    const int64_t hidden = d.size(1, 17);
    d.data("x", x, d.chance(0.2) ? kAny : kModerate);
    for (const char* name : {"initial_h", "initial_c"})
      d.optional_data(name, {x[1], hidden * (two_ways ? 2 : 1)}, kModerate);
    for (const std::string suffix : {"", "_back"}) {
      if (!suffix.empty() && !two_ways) break;
      d.data("weight_ih" + suffix, {gates * hidden, x[2]}, kModerate);
      d.data("weight_hh" + suffix, {gates * hidden, hidden}, kModerate);
      d.optional_data("bias" + suffix, {gates * hidden}, kModerate);
      d.optional_data("peephole" + suffix, {3 * hidden}, kModerate);
    }
    d.optional_data("input_bias", {gates * hidden}, kModerate);
    d.optional_data("clip", {}, kPositive);
    for (const char* name : {"recurrent_activation", "cell_activation", "activation"}) {
      if (d.wants(name))
        d.word(name,
               {"sigmoid", "tanh", "relu", "linear", "scaled_tanh", gates == 1 ? "sigmoid_hard" : "hard_sigmoid"});
    }
    d.flag("output_sequence");
    d.flag("reset_after");
  };
}

}  // namespace

Generators math_generators() {
  Generators generators = {
      {"avg_pool", pool(3)},
      {"batch_norm", per_channel(3, 5)},
      {"cast", cast},
      {"conv", [](Draw& d) { d.chance(0.04) ? network_conv(d) : conv(d); }},
      {"conv_quantized", conv},
      {"conv_transpose", conv_transpose},
      {"einsum", einsum},
      {"gru", recurrent(3)},
      {"instance_norm", per_channel(3, 4)},
      {"l2_norm", l2_norm},
      {"l2_pool", pool(2)},
      {"layer_norm", layer_norm},
      {"linear", linear},
      {"local_response_norm", local_response_norm},
      {"lstm", recurrent(4)},
      {"matmul", matmul},
      {"max_pool", pool(3)},
      {"prelu", per_channel(3, 5)},
      {"rnn", recurrent(1)},
      {"scaled_dot_product_attention", attention},
      {"softplus_parametric", per_channel(3, 5)},
  };
  const auto add_family = [&](const std::vector<OpDef>& family, const Generator& generator) {
    for (const OpDef& def : family) generators.try_emplace(def.name, generator);
  };
  add_family(unary_ops(), pointwise);
  add_family(activation_ops(), pointwise);
  add_family(binary_ops(), binary);
  add_family(reduction_ops(), reduction);
  return generators;
}

}  // namespace milrun::golden
