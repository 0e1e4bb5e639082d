#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

constexpr double kMin = -2147483648.0;
constexpr double kMax = 2147483647;

OneOp on(const char* type, const Tensor& x) { return op(type, {{"x", x}}); }
OneOp on(const char* type, const Tensor& x, const Tensor& y) { return op(type, {{"x", x}, {"y", y}}); }

TEST(Unary, AddsEpsilonFirst) {
  EXPECT_THAT(on("inverse", f32({0})), Gives(f32({1e4})));
  EXPECT_THAT(on("rsqrt", f32({0})), Gives(f32({1e6})));
  EXPECT_THAT(on("log", f32({0, -1})), Gives(f32({-149 * std::log(2), kNan})));
  EXPECT_THAT(on("inverse", f32({1})).with({{"epsilon", 3.0}}), Gives(f32({0.25})));
}

TEST(Unary, EpsilonMayHaveAnotherDTypeFromIos17) {
  EXPECT_THAT(op("rsqrt", {{"x", f16({1})}, {"epsilon", 3.0}}, kIos17), Gives(f16({0.5})));
  EXPECT_THAT(op("rsqrt", {{"x", f16({1})}, {"epsilon", 3.0}}, kIos16), Refuses("epsilon is fp32", "x is fp16"));
}

TEST(Unary, RoundsHalvesToEvenAndWarns) {
  const OneOp halves = on("round", f32({0.5, 1.5, 2.5, -2.5, 2.6, kInf}));
  EXPECT_THAT(halves, Gives(f32({0, 2, 2, -2, 3, kInf})));
  EXPECT_THAT(halves.warning(), HasSubstr("0.5"));
  EXPECT_EQ(on("round", f32({0.4, 3, kInf, kNan})).warning(), "");
}

TEST(Unary, NanPassesThroughBoundsButNotSign) {
  const OneOp clip = op("clip", {{"x", f32({-kInf, 0.5, 3, kNan})}, {"alpha", 0.0}, {"beta", 1.0}});
  EXPECT_THAT(clip, Gives(f32({0, 0.5, 1, kNan})));
  EXPECT_THAT(clip.with({{"alpha", 2.0}}), Gives(f32({1, 1, 1, kNan})));
  EXPECT_THAT(clip.with({{"alpha", kNan}}), Gives(f32({kNan, kNan, kNan, kNan})));
  EXPECT_THAT(clip.with({{"alpha", kNan}}).warning(), HasSubstr("NaN"));
  EXPECT_THAT(clip.with({{"beta", f32({1, 2})}}), Refuses("beta must be one number"));
  EXPECT_THAT(op("threshold", {{"x", f32({1, 3, kNan})}, {"alpha", 2.0}}), Gives(f32({2, 3, kNan})));
  EXPECT_THAT(on("sign", f32({-3, 0, kInf, kNan})), Gives(f32({-1, 0, 1, 0})));
}

TEST(Unary, Int32Wraps) {
  EXPECT_THAT(on("square", i32({kMax, 46341})), Gives(i32({1, -2147479015})));
  EXPECT_THAT(on("abs", i32({kMin, -3})), Gives(i32({kMin, 3})));
  EXPECT_THAT(on("exp2", i32({-1, 3, 31, 32, 2000})), Gives(i32({0, 8, kMin, 0, 0})));
}

TEST(Cast, TruncatesSaturatesThenWraps) {
  const OneOp cast = op("cast", {{"x", f32({-1.9, 300.7, kNan, 1e20, -kInf})}, {"dtype", "int32"}});
  EXPECT_THAT(cast, Gives(i32({-1, 300, 0, kMax, kMin})));
  EXPECT_THAT(cast.with({{"dtype", "uint8"}}), Gives(vector_of(kUint8, {255, 44, 0, 255, 0})));
  EXPECT_THAT(cast.with({{"x", i32({-12})}, {"dtype", "uint16"}}), Gives(vector_of(kUint16, {65524})));
  EXPECT_THAT(cast.with({{"x", f32({0, 0.1, kNan})}, {"dtype", "bool"}}), Gives(bools({0, 1, 1})));
  EXPECT_THAT(cast.with({{"x", i32({2049, 2051, 65520})}, {"dtype", "fp16"}}), Gives(f16({2048, 2052, kInf}), 0));
}

TEST(Cast, WarnsOnlyOutOfRange) {
  const OneOp cast = op("cast", {{"x", f32({-0.9, 255.9})}, {"dtype", "uint8"}});
  EXPECT_EQ(cast.warning(), "");
  EXPECT_THAT(cast.with({{"x", f32({256})}}).warning(), HasSubstr("256"));
  EXPECT_THAT(cast.with({{"x", f32({kNan})}}).warning(), HasSubstr("nan"));
}

TEST(Cast, RefusesDTypesThatItsVersionLacks) {
  EXPECT_THAT(op("cast", {{"x", 1.0}, {"dtype", "int8"}}, kIos16), Refuses("'int8'", "iOS16"));
  EXPECT_THAT(op("cast", {{"x", 1.0}, {"dtype", "float"}}), Refuses("'float'", "fp32"));
}

TEST(Binary, Broadcasts) {
  EXPECT_THAT(on("sub", f32({2, 1}, {10, 20}), f32({1, 2, 3})), Gives(f32({2, 3}, {9, 8, 7, 19, 18, 17})));
  EXPECT_THAT(op("add", {{"x", 1.0}, {"y", 2.0}}), Gives(Tensor::scalar(kFp32, 3)));
  EXPECT_THAT(on("mul", iota({0, 1}), iota({3})), Gives(iota({0, 3})));
  EXPECT_THAT(on("add", iota({2}), iota({3})), Refuses("[2]", "[3]", "broadcast"));
  EXPECT_THAT(on("add", f32({1}), i32({1})), Refuses("y is int32", "x is fp32"));
}

TEST(Binary, ModTruncatesWhereFloorDivFloors) {
  const Tensor x = i32({-7, 7, -7, 7, 5, kMin});
  const Tensor y = i32({2, -2, -2, 2, 0, -1});
  EXPECT_THAT(on("mod", x, y), Gives(i32({-1, 1, -1, 1, 0, 0})));
  EXPECT_THAT(on("floor_div", x, y), Gives(i32({-4, -4, 3, 3, 0, kMin})));
  EXPECT_THAT(on("real_div", x, y), Gives(i32({-3, -3, 3, 3, 0, kMin})));
  EXPECT_THAT(on("floor_div", f32({-0.5, 7.5}), f32({1})), Gives(f32({-1, 7})));
  EXPECT_THAT(on("mod", x, y).warning(), HasSubstr("divided by zero"));
  EXPECT_EQ(on("real_div", f32({1}), f32({0})).warning(), "");
}

TEST(Binary, Int32KeepsItsLowBits) {
  EXPECT_THAT(on("mul", i32({kMax, kMax}), i32({kMax, -3})), Gives(i32({1, -2147483645})));
  EXPECT_THAT(on("add", i32({kMax}), i32({1})), Gives(i32({kMin})));
  EXPECT_THAT(on("pow", i32({3, 2, -1, 0, 0}), i32({40, -1, -3, 0, -2})), Gives(i32({689956897, 0, -1, 1, 0})));
}

TEST(Binary, WarnsOfInt32ThatFp32CannotHold) {
  EXPECT_THAT(on("sub", i32({1}), i32({16777217})).warning(), HasSubstr("16777217"));
  EXPECT_EQ(on("sub", i32({1}), i32({33554432})).warning(), "");
  const OneOp select = op("select", {{"cond", true}, {"a", 1}, {"b", 16777217}});
  EXPECT_EQ(select.warning(), "");
  EXPECT_THAT(select.with({{"cond", false}}).warning(), HasSubstr("16777217"));
}

TEST(Binary, NanPropagatesAndComparesUnequal) {
  const Tensor x = f32({kNan, 1, 1});
  const Tensor y = f32({0, kNan, 2});
  EXPECT_THAT(on("maximum", x, y), Gives(f32({kNan, kNan, 2})));
  EXPECT_THAT(on("minimum", x, y), Gives(f32({kNan, kNan, 1})));
  EXPECT_THAT(on("less_equal", x, y), Gives(bools({0, 0, 1})));
  EXPECT_THAT(on("not_equal", x, x), Gives(bools({1, 0, 0})));
}

TEST(Select, BroadcastsAllThreeAndIgnoresWhatItDoesNotTake) {
  EXPECT_THAT(op("select", {{"cond", Tensor::of(kBool, {2, 1}, {1, 0})}, {"a", f32({1, 2})}, {"b", kNan}}),
              Gives(f32({2, 2}, {1, 2, kNan, kNan})));
}

TEST(Activation, LookalikesDiffer) {
  const Tensor x = f32({-4, 1, 2, 9, kNan});
  const auto with = [&](const char* type, double alpha) { return op(type, {{"x", x}, {"alpha", alpha}}); };
  EXPECT_THAT(on("relu6", x), Gives(f32({0, 1, 2, 6, kNan})));
  EXPECT_THAT(with("thresholded_relu", 2), Gives(f32({0, 0, 2, 9, kNan})));
  EXPECT_THAT(with("leaky_relu", 2), Gives(f32({-8, 1, 2, 9, kNan})));
  EXPECT_THAT(with("clamped_relu", 0.5).with({{"beta", -1.0}}), Gives(f32({-2, -1, -1, -1, kNan})));
  EXPECT_THAT(with("sigmoid_hard", 0.25).with({{"beta", 0.5}}), Gives(f32({0, 0.75, 1, 1, kNan})));
}

TEST(Activation, GeluHasThreeModes) {
  const OneOp gelu = on("gelu", f32({1}));
  EXPECT_THAT(gelu, Gives(f32({0.8413447})));
  EXPECT_THAT(gelu.with({{"mode", "TANH_APPROXIMATION"}}), Gives(f32({0.8411920})));
  EXPECT_THAT(gelu.with({{"mode", "SIGMOID_APPROXIMATION"}}), Gives(f32({0.8457958})));
  EXPECT_THAT(gelu.with({{"mode", "fast"}}), Refuses("'fast'", "EXACT"));
}

TEST(Activation, SoftplusDoesNotOverflow) {
  EXPECT_THAT(on("softplus", f32({-kInf, 0, 1000})), Gives(f32({0, std::log(2), 1000})));
  EXPECT_THAT(on("softplus", f16({11})).warning(), HasSubstr("Neural Engine"));
  EXPECT_EQ(on("softplus", f32({11})).warning(), "");
}

TEST(Activation, PreluGoesByAxisOne) {
  const OneOp prelu = op("prelu", {{"x", f32({1, 2, 2}, {-1, 1, -1, -2})}, {"alpha", f32({2, 3})}});
  EXPECT_THAT(prelu, Gives(f32({1, 2, 2}, {-2, 1, -3, -6})));
  EXPECT_THAT(prelu.with({{"alpha", f32({2})}}), Refuses("alpha has shape [1]", "[2]"));
}

TEST(Softmax, IsStableAndFlagsAFullyMaskedRow) {
  const OneOp softmax = on("softmax", f32({2, 2}, {1000, 1000, -kInf, -kInf}));
  EXPECT_THAT(softmax, Gives(f32({2, 2}, {0.5, 0.5, kNan, kNan})));
  EXPECT_THAT(softmax.warning(), HasSubstr("-inf"));
  EXPECT_THAT(softmax.with({{"axis", 0}}), Gives(f32({2, 2}, {1, 1, 0, 0})));
  EXPECT_EQ(softmax.with({{"axis", 0}}).warning(), "");
  EXPECT_THAT(softmax.with({{"axis", 2}}), Refuses("axis 2"));
  EXPECT_THAT(op("softmax", {{"x", 5.0}}), Gives(Tensor::scalar(kFp32, 1)));
  EXPECT_THAT(on("softmax", iota({int64_t{1} << 40, 0})), Gives(iota({int64_t{1} << 40, 0})));
}

}  // namespace
}  // namespace milrun::testing
