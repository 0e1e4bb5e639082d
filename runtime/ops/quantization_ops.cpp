#include "runtime/ops/quantization.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

std::vector<Shape> input_shape(const Call& c) { return {channel_blocking(c, "input").shape}; }

ref::Affine input_affine(const Call& c) { return affine_of(c, channel_blocking(c, "input"), "zero_point"); }

std::vector<DType> quantized_dtype(const Call& c) {
  const DType dtype = c.choice("output_dtype", {"int8", "uint8"}) == 0 ? kInt8 : kUint8;
  if (c.has("zero_point") && c.dtype("zero_point") != dtype) {
    throw Error("zero_point is ", c.dtype("zero_point"), ", but output_dtype is ", dtype);
  }
  return {dtype};
}

std::string quantize_open_behaviour(const Call& c) {
  const ref::QuantizeHazards hazards = ref::find_quantize_hazards(input_affine(c), c.result_dtype(), c.in("input"));
  if (hazards.nans > 0) return str(hazards.nans, " of its quotients are NaN, and gave the zero point");
  if (hazards.halves > 0) return str(hazards.halves, " of its quotients are exact halves, and were rounded to even");
  return "";
}

}  // namespace

ref::Blocking channel_blocking(const Call& c, std::string_view data) {
  const Shape& shape = c.shape(data);
  ref::Blocking blocking{shape, Shape::filled(shape.rank(), 1)};
  for (const std::string_view name : {"scale", "zero_point"}) {
    if (!c.has(name) || c.shape(name).count() == 1) continue;
    require(c.has("axis"), name, " has several elements, so it needs an axis");
    const int axis = c.axis("axis", shape.rank());
    require(c.shape(name) == Shape{shape[axis]}, name, " must be a scalar, or have one element for each of the ",
            shape[axis], " along axis ", axis);
    blocking.grid[axis] = shape[axis];
  }
  return blocking;
}

ref::Affine affine_of(const Call& c, const ref::Blocking& blocking, std::string_view offset) {
  return {blocking, stored(c.tensor("scale")), c.has(offset) ? std::optional(stored(c.tensor(offset))) : std::nullopt};
}

std::vector<OpDef> quantization_ops() {
  const Parameter axis = parameter("axis", kInt32).optional();
  return {
      {
          .name = "quantize",
          .versions = {kIos17},
          .parameters = {input("input", kFloats), parameter("zero_point", kInt8 | kUint8).optional(),
                         parameter("scale").like("input"), axis, parameter("output_dtype", kString)},
          .role = Role::kQuantize,
          .dtypes = quantized_dtype,
          .shapes = input_shape,
          .reference = [](Call& c) { ref::quantize(input_affine(c), c.result_dtype(), c.in("input"), c.out()); },
          .open_behaviour = quantize_open_behaviour,
          .reading = "The exact quotient is rounded, with halves to even. NaN gives the zero point.",
      },
      {
          .name = "dequantize",
          .versions = {kIos17},
          .parameters = {input("input", kInt8 | kUint8), parameter("zero_point").like("input").optional(),
                         parameter("scale", kFloats), axis},
          .role = Role::kDequantize,
          .dtypes = dtype_of("scale"),
          .shapes = input_shape,
          .reference =
              [](Call& c) {
                ref::dequantize(input_affine(c), std::nullopt, stored(c.tensor("input")), {c.out().begin(), kFp64});
              },
      },
  };
}

}  // namespace milrun
