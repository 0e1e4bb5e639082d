#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

// One image, one channel, one spatial axis.
Tensor line(const std::vector<double>& values) { return f32({1, 1, std::ssize(values)}, values); }

OneOp pool(const char* type, const Tensor& x, double kernel, double stride) {
  return op(type, {{"x", x}, {"kernel_sizes", i32({kernel})}, {"strides", i32({stride})}, {"pad_type", "custom"}});
}

TEST(Conv, PlacesItsPadding) {
  const OneOp conv = op("conv", {{"x", line({1, 2, 3})}, {"weight", line({1, 10})}, {"pad", i32({2, 0})}});
  EXPECT_THAT(conv, Gives(line({21, 32})));
  EXPECT_THAT(conv.with({{"pad_type", "custom"}}), Gives(line({0, 10, 21, 32})));
  EXPECT_THAT(conv.with({{"pad_type", "same"}}), Gives(line({21, 32, 3})));
  EXPECT_THAT(conv.with({{"pad_type", "same_lower"}}), Gives(line({10, 21, 32})));
  EXPECT_THAT(conv.with({{"pad_type", "same"}, {"strides", i32({2})}, {"dilations", i32({2})}}), Gives(line({20, 2})));
  EXPECT_THAT(op("conv", conv.arguments, kIos15).with({{"pad_type", "same_lower"}}), Refuses("iOS16"));
}

TEST(Conv, KeepsGroupsApartInThreeDimensions) {
  EXPECT_THAT(op("conv", {{"x", iota({1, 2, 2, 1, 1})},
                          {"weight", f32({2, 1, 2, 1, 1}, {1, 10, 100, 1000})},
                          {"bias", f32({0.5, 0.25})},
                          {"groups", 2}}),
              Gives(f32({1, 2, 1, 1, 1}, {10.5, 3200.25})));
}

TEST(Conv, RefusesWhatDoesNotFit) {
  const OneOp conv = op("conv", {{"x", iota({1, 4, 3})}, {"weight", iota({2, 4, 2})}});
  EXPECT_THAT(conv.with({{"weight", iota({2, 3, 2})}}), Refuses("4 channels", "expects 3"));
  EXPECT_THAT(conv.with({{"weight", iota({2, 4})}}), Refuses("weight has rank 2"));
  EXPECT_THAT(conv.with({{"weight", iota({2, 4, 0})}}), Refuses("empty"));
  EXPECT_THAT(conv.with({{"weight", iota({3, 2, 2})}, {"groups", 2}}), Refuses("3 output channels"));
  EXPECT_THAT(conv.with({{"groups", 0}}), Refuses("groups is 0"));
  EXPECT_THAT(conv.with({{"strides", i32({0})}}), Refuses("strides holds 0"));
  EXPECT_THAT(conv.with({{"strides", i32({1, 1})}}), Refuses("strides has 2 values"));
  EXPECT_THAT(conv.with({{"dilations", i32({2147483647})}}), Refuses("spans 2147483648"));
  EXPECT_THAT(conv.with({{"pad_type", "custom"}, {"pad", i32({-1, 0})}}), Refuses("pad holds -1"));
}

TEST(ConvQuantized, ScalesEachOutputChannel) {
  const OneOp conv = op("conv_quantized", {{"x", line({1, 10})},
                                           {"weight", iota({2, 1, 2}, kUint8)},
                                           {"quantization_type", "linear"},
                                           {"quant_scale", f32({1, 2})},
                                           {"quant_bias", -1.0}});
  EXPECT_THAT(conv, Gives(f32({1, 2, 1}, {-1, 53})));
  EXPECT_THAT(conv.with({{"quant_scale", f32({})}}), Refuses("quant_scale has 0 values"));
  EXPECT_THAT(conv.with({{"quantization_type", "lut"}}), Refuses("no table"));
}

TEST(ConvTranspose, PaddingCropsAndOutputShapeWins) {
  const OneOp conv = op("conv_transpose", {{"x", line({1, 10})}, {"weight", line({1, 2, 3})}, {"strides", i32({2})}});
  EXPECT_THAT(conv, Gives(line({1, 2, 13, 20, 30})));
  EXPECT_THAT(conv.with({{"pad_type", "same"}}), Gives(line({1, 2, 13, 20})));
  EXPECT_THAT(conv.with({{"pad_type", "custom"}, {"pad", i32({2, 1})}}), Gives(line({13, 20})));
  const OneOp longer = conv.with({{"output_shape", i32({1, 1, 6})}, {"bias", f32({100})}});
  EXPECT_THAT(longer, Gives(line({101, 102, 113, 120, 130, 100})));
  EXPECT_THAT(longer.warning(), HasSubstr("[6]"));
  EXPECT_EQ(conv.with({{"output_shape", i32({1, 1, 5})}}).warning(), "");
  EXPECT_THAT(conv.with({{"output_shape", i32({1, 2, 5})}}), Refuses("begin with [1, 1]"));
  EXPECT_THAT(conv.with({{"pad_type", "custom"}, {"pad", i32({3, 3})}}), Refuses("negative size"));
}

TEST(ConvTranspose, WeightIsInByOutPerGroup) {
  EXPECT_THAT(op("conv_transpose", {{"x", f32({1, 2, 1}, {1, 10})}, {"weight", iota({2, 2, 1})}, {"groups", 2}}),
              Gives(f32({1, 4, 1}, {0, 1, 20, 30})));
}

TEST(Pool, CeilModeDropsAnOutsideWindowOnlyWithPadding) {
  EXPECT_THAT(pool("max_pool", line({1, 2}), 1, 2).with({{"ceil_mode", true}}), Gives(line({1, -kInf})));
  const OneOp padded = pool("max_pool", line({-1, -2, -3}), 2, 2).with({{"ceil_mode", true}, {"pad", i32({1, 1})}});
  EXPECT_THAT(padded, Gives(line({-1, -2})));
  EXPECT_THAT(padded.with({{"pad", i32({1, 0})}}), Refuses("symmetric"));
}

TEST(Pool, AnOverhangingAverageCountsTheWholeKernel) {
  const OneOp average = pool("avg_pool", line({2, 4, 6}), 2, 2).with({{"ceil_mode", true}});
  EXPECT_THAT(average, Gives(line({3, 3})));
  EXPECT_THAT(average.with({{"exclude_padding_from_average", true}}), Gives(line({3, 6})));
  EXPECT_EQ(average.warning(), "");
  const OneOp padded = pool("avg_pool", line({3, 6}), 3, 2).with({{"ceil_mode", true}, {"pad", i32({1, 1})}});
  EXPECT_THAT(padded, Gives(line({3, 2})));
  EXPECT_THAT(padded.warning(), HasSubstr("whole kernel"));
}

TEST(Pool, AnAverageOfOnlyPaddingIsOpen) {
  const OneOp average =
      pool("avg_pool", line({5}), 1, 1).with({{"pad", i32({1, 0})}, {"exclude_padding_from_average", true}});
  EXPECT_THAT(average, Gives(line({kNan, 5})));
  EXPECT_THAT(average.warning(), HasSubstr("only padding"));
}

TEST(Pool, MaxKeepsNanAndL2DoesNotAverage) {
  EXPECT_THAT(pool("max_pool", line({kNan, 1, 2, kNan, 3, 4}), 2, 2), Gives(line({kNan, kNan, 4})));
  EXPECT_THAT(pool("l2_pool", line({3, 4}), 2, 1), Gives(line({5})));
}

TEST(Pool, AHugeKernelCostsOnlyWhatItCovers) {
  EXPECT_THAT(pool("max_pool", line({1, 2}), 2147483647, 1).with({{"pad_type", "same"}}), Gives(line({2, 2})));
  EXPECT_THAT(pool("max_pool", line({1, 2}), 0, 1), Refuses("kernel_sizes holds 0"));
}

}  // namespace
}  // namespace milrun::testing
