// Ops behind the one that is called, of the kinds that the passes fuse into it or keep in its layout.
#include "base/error.h"
#include "golden/selfcheck/fuzz/generators.h"

namespace milrun::golden {
namespace {

using enum Draw::Values;

ValueId moderate(Draw& d, DType dtype, const Shape& shape, bool is_constant) {
  return d.value(d.values(dtype, shape, kModerate), is_constant);
}

void give_setting(Draw& d, Draw::Name name, const Tensor& value) {
  d.refer(name, d.value(value, /*is_constant=*/true));
}
Tensor text(const char* word) { return Tensor::of_strings({}, {word}); }

ValueId activation(Draw& d, ValueId x, const Type& type) {
  const Draw::Name op = d.pick({"relu", "sigmoid", "gelu", "silu", "tanh", "square", "clip", "sigmoid_hard", "cast"});
  d.refer("x", x);
  if (op == "cast") give_setting(d, "dtype", text(d.pick({"fp32", "fp16"})));
  if (op == "clip" || op == "sigmoid_hard") {
    for (const char* name : {"alpha", "beta"}) d.refer(name, moderate(d, type.dtype, {}, /*is_constant=*/true));
  }
  return d.emit(op)[0];
}

// The other operand is new, or an earlier value, as in a residual connection.
ValueId arithmetic(Draw& d, const std::vector<ValueId>& chain, const Type& type) {
  ValueId other = chain[d.integer(0, std::ssize(chain) - 1)];
  if (d.function()[other].type != type || d.chance(0.7)) {
    const Shape shape = d.broadcastable(*type.shape);
    other = moderate(d, type.dtype, shape, d.chance(0.5));
  }
  const bool swaps = d.chance(0.3);
  d.refer("x", swaps ? other : chain.back());
  d.refer("y", swaps ? chain.back() : other);
  return d.emit(d.pick({"add", "mul", "sub", "real_div", "maximum"}))[0];
}

// What the passes can do in either layout.
ValueId rearrangement(Draw& d, ValueId x, const Type& type) {
  const Draw::Name op = d.pick({"transpose", "transpose", "reshape", "split", "pad", "slice_by_index", "reduce_mean",
                                "layer_norm", "batch_norm", "softmax"});
  const Shape& shape = *type.shape;
  const auto give_integers = [&](Draw::Name name, const Shape& values) {
    give_setting(d, name, Tensor::of(kInt32, {values.rank()}, {values.begin(), values.end()}));
  };
  d.refer("x", x);
  if (op == "transpose") give_integers("perm", d.pick({Shape{0, 2, 3, 1}, Shape{0, 3, 1, 2}, Shape{1, 0, 3, 2}}));
  if (op == "reshape")
    give_integers("shape", d.pick({Shape{shape[0], shape[1], -1, 1}, Shape{shape[0], -1, 1, shape[3]}}));
  if (op == "softmax") give_setting(d, "axis", Tensor::scalar(kInt32, d.pick({1, -1})));
  if (op == "pad") give_integers("pad", {d.integer(0, 1), 0, 1, 0, 0, 2});
  if (op == "reduce_mean" || op == "layer_norm") give_integers("axes", d.pick({Shape{2, 3}, Shape{1}}));
  if (op == "slice_by_index") {
    give_integers("begin", {0, shape[1] / 2, 0, shape[3] / 3});
    give_integers("end", shape);
    give_integers("stride", {1, 1, d.integer(1, 2), 1});
  }
  if (op == "split") {
    give_setting(d, "axis", Tensor::scalar(kInt32, 1));
    give_integers("split_sizes", {shape[1] - shape[1] / 2, shape[1] / 2});
  }
  if (op == "batch_norm") {
    d.refer("mean", moderate(d, type.dtype, {shape[1]}, /*is_constant=*/true));
    give_setting(d, "variance", Tensor::full(type.dtype, {shape[1]}, 3));
  }
  return d.emit(op)[0];
}

ValueId image_layer(Draw& d, ValueId x, const Type& type) {
  const Draw::Name op = d.pick({"conv", "conv", "max_pool", "avg_pool", "concat"});
  const int64_t channels = (*type.shape)[1];
  if (op == "concat") {
    d.refer("values", x);
    d.refer("values", d.chance(0.5) ? x : moderate(d, type.dtype, *type.shape, /*is_constant=*/false));
    give_setting(d, "axis", Tensor::scalar(kInt32, d.pick({1, 0, 2, -1})));
    return d.emit(op)[0];
  }
  d.refer("x", x);
  give_setting(d, "pad_type", text("same"));
  if (op != "conv") {
    give_setting(d, "kernel_sizes", Tensor::full(kInt32, {2}, d.integer(1, 3)));
  } else if (d.chance(0.5)) {
    give_setting(d, "groups", Tensor::scalar(kInt32, channels));
    d.refer("weight", moderate(d, type.dtype, {channels, 1, 3, 3}, /*is_constant=*/true));
  } else {
    d.refer("weight", moderate(d, type.dtype, {d.integer(1, 9), channels, 1, 1}, /*is_constant=*/true));
  }
  return d.emit(op)[0];
}

}  // namespace

void append_followers(Draw& d) {
  std::vector<ValueId> chain;
  try {
    chain = {d.emit(d.def().name)[0]};
  } catch (const Error&) {
    return;  // The op is then called alone, and its refusal reported.
  }
  std::vector<ValueId> outputs = d.function().body.operations.back().results;
  if (!d.chance(0.15)) outputs.erase(outputs.begin());
  for (int64_t left = d.integer(1, 4); left > 0; --left) {
    const Type type = d.function()[chain.back()].type;
    if (!is_float(type.dtype) || !type.has_static_shape()) break;
    if (type.shape->rank() == 4 && type.shape->count() > 0 && d.chance(0.5)) {
      chain.push_back((d.chance(0.5) ? image_layer : rearrangement)(d, chain.back(), type));
    } else {
      chain.push_back(d.chance(0.5) ? arithmetic(d, chain, type) : activation(d, chain.back(), type));
    }
  }
  if (std::ranges::count(outputs, chain.back()) == 0) outputs.push_back(chain.back());
  d.function().body.outputs = std::move(outputs);
}

}  // namespace milrun::golden
