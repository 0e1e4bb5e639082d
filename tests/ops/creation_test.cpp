#include "runtime/ops/builder.h"
#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

OneOp range(DType dtype, double start, double end, double step) {
  return op("range_1d", {{"start", Tensor::scalar(dtype, start)},
                         {"end", Tensor::scalar(dtype, end)},
                         {"step", Tensor::scalar(dtype, step)}});
}

OneOp linspace(double start, double end, int steps) {
  return op("linspace", {{"start", start}, {"end", end}, {"steps", steps}});
}

TEST(Fill, TakesItsDtypeFromTheValue) {
  EXPECT_THAT(op("fill", {{"shape", i32({2})}}), Gives(f32({0, 0})));
  EXPECT_THAT(op("fill", {{"shape", i32({})}, {"value", 7}}), Gives(i32({}, {7})));
  EXPECT_THAT(op("fill", {{"shape", i32({2, -1})}}), Refuses("negative"));
  EXPECT_THAT(op("fill_like", {{"ref_tensor", f32({kNan, 1})}, {"value", true}}), Gives(bools({1, 1})));
  EXPECT_THAT(op("shape", {{"x", iota({2, 0, 3})}}), Gives(i32({2, 0, 3})));
  EXPECT_THAT(op("shape", {{"x", 1}}), Gives(i32({})));
}

TEST(Range, LeavesOutTheEnd) {
  EXPECT_THAT(range(kInt32, 5, -1, -2), Gives(i32({5, 3, 1})));
  EXPECT_THAT(range(kInt32, 7, 5, 1), Gives(i32({})));
  EXPECT_THAT(range(kInt32, INT32_MIN, INT32_MAX, INT32_MAX), Gives(i32({INT32_MIN, -1, INT32_MAX - 1})));
  EXPECT_THAT(range(kFp32, 0, 1, 0.25), Gives(f32({0, 0.25, 0.5, 0.75})));
  // The exact quotient of these two floats is just over 3.
  EXPECT_THAT(range(kFp32, 0, 0.3, 0.1), Gives(f32({0, 0.1, 0.2})));
}

TEST(Range, RefusesWhatHasNoLength) {
  EXPECT_THAT(range(kInt32, 0, 5, 0), Refuses("by 0"));
  EXPECT_THAT(range(kFp32, 0, kInf, 1), Refuses("to inf"));
  EXPECT_THAT(range(kFp32, kNan, 1, 1), Refuses("nan"));
  EXPECT_THAT(range(kFp32, 0, 1e30, 1), Refuses("no length"));
}

TEST(Range, WarnsWhereRoundingDecidesTheLength) {
  const OneOp ninths = range(kFp16, 0, 998, 998.0 / 9);
  EXPECT_EQ(ninths.run(KernelSet::kReference)[0].count(), 10);
  EXPECT_THAT(ninths.warning(), HasSubstr("length depends on rounding"));
  EXPECT_EQ(range(kFp16, 0, 1, 0.25).warning(), "");
  EXPECT_EQ(range(kFp16, 0, 1, 0.3).warning(), "");
  EXPECT_EQ(range(kFp16, 0, 1001, 2).warning(), "");
}

TEST(Linspace, TakesZeroAndOneStep) {
  EXPECT_THAT(linspace(2, 5, 0), Gives(f32({})));
  EXPECT_THAT(linspace(2, 5, 1), Gives(f32({2})));
  EXPECT_THAT(linspace(5, 2, 4), Gives(f32({5, 4, 3, 2}), 0));
  EXPECT_THAT(linspace(-3e38, 3e38, 2), Gives(f32({-3e38, 3e38}), 0));
  EXPECT_THAT(linspace(2, 5, -1), Refuses("steps must not be negative"));
}

TEST(Linspace, HasExactlyItsStepsAndBothEnds) {
  for (const KernelSet kernels : {KernelSet::kReference, KernelSet::kTuned}) {
    for (int steps = 2; steps < 70; ++steps) {
      const Tensor y = linspace(-0.1, 998.3, steps).run(kernels)[0];
      ASSERT_EQ(y.count(), steps);
      EXPECT_EQ(y.at(0), -0.1F);
      EXPECT_EQ(y.at(steps - 1), 998.3F);
      EXPECT_TRUE(std::ranges::is_sorted(y.to_vector()));
    }
  }
}

TEST(Linspace, CountsItsSecondHalfBackFromTheEnd) {
  const std::vector<double> y = linspace(-1, 1, 100).run(KernelSet::kReference)[0].to_vector();
  for (int i = 0; i < 50; ++i) EXPECT_EQ(y[i], -y[99 - i]);
}

TEST(Linspace, HasAStaticShapeWithADynamicEnd) {
  Builder builder;
  const ValueId end = builder.input("end", kFp32, {});
  const ValueId y =
      builder.op("linspace",
                 {{"start", builder.constant(Tensor::scalar(kFp32, 0))}, {"end", end}, {"steps", builder.integer(10)}});
  EXPECT_EQ(builder.function()[y].type.shape, Shape{10});
}

}  // namespace
}  // namespace milrun::testing
