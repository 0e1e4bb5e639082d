#include "kernels/reference/normalization.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/reduction_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

std::vector<Parameter> with_scale_and_shift(std::vector<Parameter> parameters) {
  parameters.insert(parameters.end(), {float_parameter("gamma").optional(), float_parameter("beta").optional(),
                                       float_parameter("epsilon").or_default(1e-5)});
  return parameters;
}

ref::ScaleAndShift scale_and_shift(const Call& c) { return {c.optional_in("gamma"), c.optional_in("beta")}; }

std::vector<Shape> normalized_shape(const Call& c, const Shape& weights) {
  for (const std::string_view name : {"mean", "variance", "gamma", "beta"}) require_shape(c, name, weights);
  require_scalars(c, {"epsilon"});
  return {c.shape("x")};
}

std::vector<Shape> per_channel_shape(const Call& c) {
  require_rank(c, "x", 2);
  return normalized_shape(c, {c.shape("x")[1]});
}

OpDef batch_norm_op() {
  return {
      .name = "batch_norm",
      .versions = {kIos15, kIos17},
      .parameters =
          with_scale_and_shift({input("x", kFloats), float_parameter("mean"), parameter("variance").like("mean")}),
      .shapes = per_channel_shape,
      .reference =
          [](Call& c) {
            ref::batch_norm(c.in("x"), c.in("mean"), c.in("variance"), c.real("epsilon"), scale_and_shift(c), c.out());
          },
      .tuned = tuned_batch_norm(),
  };
}

OpDef instance_norm_op() {
  return {
      .name = "instance_norm",
      .versions = {kIos15, kIos17},
      .parameters = with_scale_and_shift({input("x", kFloats)}),
      .shapes =
          [](const Call& c) {
            require_rank(c, "x", 3);
            return per_channel_shape(c);
          },
      .reference = [](Call& c) { ref::instance_norm(c.in("x"), c.real("epsilon"), scale_and_shift(c), c.out()); },
      .tuned = tuned_instance_norm(),
  };
}

std::vector<Shape> layer_norm_shape(const Call& c) {
  const AxisSet axes = listed_axes(c);
  Shape weights;
  for (int axis = 0; axis < c.rank("x"); ++axis) {
    if (axes[axis]) weights.push_back(c.shape("x")[axis]);
  }
  return normalized_shape(c, weights);
}

OpDef layer_norm_op() {
  return {
      .name = "layer_norm",
      .versions = {kIos15, kIos17},
      .parameters = with_scale_and_shift({input("x", kFloats), parameter("axes", kInt32).optional()}),
      .shapes = layer_norm_shape,
      .reference =
          [](Call& c) { ref::layer_norm(c.in("x"), listed_axes(c), c.real("epsilon"), scale_and_shift(c), c.out()); },
      .tuned = tuned_layer_norm(),
      .reading = "`gamma` and `beta` follow the order of x's axes, whatever the order of `axes`.",
  };
}

OpDef l2_norm_op() {
  return {
      .name = "l2_norm",
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kFloats), float_parameter("epsilon").or_default(1e-6)},
      .shapes =
          [](const Call& c) {
            require_rank(c, "x", 3);
            return normalized_shape(c, {});
          },
      .reference = [](Call& c) { ref::l2_norm(c.in("x"), c.real("epsilon"), c.out()); },
      .tuned = tuned_l2_norm(),
  };
}

OpDef local_response_norm_op() {
  return {
      .name = "local_response_norm",
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kFloats), parameter("size", kInt32), float_parameter("alpha").or_default(1e-4),
                     float_parameter("beta").or_default(0.75), float_parameter("k").or_default(1.0)},
      .shapes =
          [](const Call& c) {
            require_rank(c, "x", 3);
            require_scalars(c, {"alpha", "beta", "k"});
            require(c.integer("size") > 0, "size is ", c.integer("size"), ", but must be positive");
            return std::vector{c.shape("x")};
          },
      .reference =
          [](Call& c) {
            const ref::LocalResponse response{c.integer("size"), c.real("alpha"), c.real("beta"), c.real("k")};
            ref::local_response_norm(c.in("x"), response, c.out());
          },
      .reading = "An even `size` takes one more channel before than after, as in PyTorch.",
  };
}

}  // namespace

std::vector<OpDef> normalization_ops() {
  return {batch_norm_op(), instance_norm_op(), l2_norm_op(), layer_norm_op(), local_response_norm_op()};
}

}  // namespace milrun
