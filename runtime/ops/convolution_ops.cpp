#include "kernels/reference/window.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/window_args.h"

namespace milrun {
namespace {

std::vector<Parameter> with_window(std::vector<Parameter> parameters) {
  parameters.insert(parameters.end(),
                    {parameter("strides", kInt32).optional(), parameter("pad_type", kString).or_default("valid"),
                     parameter("pad", kInt32).optional(), parameter("dilations", kInt32).optional(),
                     parameter("groups", kInt32).or_default(1)});
  return parameters;
}

std::vector<Shape> conv_shape(const Call& c) {
  const ConvGeometry geometry = conv_geometry(c);
  return {Shape{geometry.batch, geometry.out_channels}.joined(geometry.window.output)};
}

int64_t weights_per_channel(const Call& c) { return c.shape("weight").count(1, c.rank("weight")); }

int64_t conv_multiply_adds(const Call& c, const Shape& result) { return result.count() * weights_per_channel(c); }

OpDef conv_op() {
  return {
      .name = "conv",
      .versions = {kIos15, kIos17},
      .parameters = with_window({input("x", kFloats), input("weight").like("x").from(kIos17, kFloats),
                                 parameter("bias").like("weight").optional()}),
      .shapes = conv_shape,
      .reference =
          [](Call& c) { ref::conv(conv_geometry(c), c.in("x"), c.in("weight"), c.optional_in("bias"), c.out()); },
      .tuned = tuned_conv(),
      .multiply_adds = conv_multiply_adds,
  };
}

std::vector<Shape> conv_quantized_shape(const Call& c) {
  require(c.choice("quantization_type", {"linear", "lut"}) == 0,
          "quantization_type 'lut' cannot run, as MIL gives this op no table; use conv with constexpr_lut_to_dense");
  require(c.integer("nbits") >= 1 && c.integer("nbits") <= 8, "nbits is ", c.integer("nbits"), ", but must be 1 to 8");
  std::vector<Shape> shapes = conv_shape(c);
  for (const std::string_view name : {"quant_scale", "quant_bias"}) {
    const int64_t count = c.shape(name).count();
    require(count == 1 || count == shapes[0][1], name, " has ", count,
            " values, but must have one, or one for each of ", shapes[0][1], " output channels");
  }
  return shapes;
}

void conv_quantized(Call& c) {
  const ref::In codes = c.in("weight");
  const ref::In scale = c.in("quant_scale");
  const ref::In offset = c.in("quant_bias");
  std::vector<double> weight;
  for_each_index(codes.shape(), [&](const Index& index) {
    weight.push_back(codes[index] * scale[index[0] % scale.size()] + offset[index[0] % offset.size()]);
  });
  ref::conv(conv_geometry(c), c.in("x"), {weight.data(), codes.shape()}, c.optional_in("bias"), c.out());
}

OpDef conv_quantized_op() {
  return {
      .name = "conv_quantized",
      .parameters = with_window({input("x", kFloats), input("weight", kUint8), parameter("bias", kUint8).optional(),
                                 parameter("quantization_type", kString), parameter("nbits", kInt32).or_default(8),
                                 parameter("quant_scale").like("x"), parameter("quant_bias").like("x")}),
      .shapes = conv_quantized_shape,
      .reference = conv_quantized,
      .multiply_adds = conv_multiply_adds,
      .reading =
          "`weight` holds one code per element, and stands for code * `quant_scale` + `quant_bias`, per tensor or per "
          "output channel. `bias` is added as it is. Type `lut` is refused, as the op has no table.",
  };
}

std::string unusual_output_shape(const Call& c) {
  const Shape natural = natural_transposed_sizes(c);
  const Shape sizes = conv_transpose_geometry(c).window.input;
  if (sizes == natural) return {};
  return str("output_shape asks for ", sizes, " where the padding gives ", natural,
             "; compute units were seen to place such a result differently");
}

OpDef conv_transpose_op() {
  return {
      .name = "conv_transpose",
      .versions = {kIos15, kIos17},
      .parameters =
          with_window({input("x", kFloats), float_parameter("weight"), parameter("bias").like("weight").optional(),
                       parameter("output_shape", kInt32).optional()}),
      .shapes =
          [](const Call& c) {
            const ConvGeometry geometry = conv_transpose_geometry(c);
            return std::vector{Shape{geometry.batch, geometry.out_channels}.joined(geometry.window.input)};
          },
      .reference =
          [](Call& c) {
            ref::conv_transpose(conv_transpose_geometry(c), c.in("x"), c.in("weight"), c.optional_in("bias"), c.out());
          },
      .tuned = tuned_conv_transpose(),
      .open_behaviour = unusual_output_shape,
      .multiply_adds = [](const Call& c, const Shape&) { return c.shape("x").count() * weights_per_channel(c); },
      .reading =
          "`output_shape` lengthens or shortens each axis at its end. Under `same` padding the excess is cropped from "
          "both ends instead, the odd cell last.",
  };
}

}  // namespace

std::vector<OpDef> convolution_ops() { return {conv_op(), conv_quantized_op(), conv_transpose_op()}; }

}  // namespace milrun
