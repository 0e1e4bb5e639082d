#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Reduction, TakesTheListedAxesOrAll) {
  const OneOp sum = op("reduce_sum", {{"x", iota({2, 2, 2})}});
  EXPECT_THAT(sum, Gives(Tensor::scalar(kFp32, 28)));
  EXPECT_THAT(sum.with({{"axes", i32({-1, 0})}, {"keep_dims", true}}), Gives(f32({1, 2, 1}, {10, 18})));
  EXPECT_THAT(sum.with({{"axes", i32({})}}), Gives(iota({2, 2, 2})));
  EXPECT_THAT(sum.with({{"axes", i32({2, -1})}}), Refuses("axis 2 twice"));
  EXPECT_THAT(sum.with({{"axes", i32({3})}}), Refuses("axis 3"));
}

TEST(Reduction, OverNothingGivesTheIdentity) {
  const std::vector<Arg> empty{{"x", iota({1, 0})}, {"axes", i32({1})}};
  EXPECT_THAT(op("reduce_sum", empty), Gives(f32({0})));
  EXPECT_THAT(op("reduce_prod", empty), Gives(f32({1})));
  EXPECT_THAT(op("reduce_mean", empty), Gives(f32({kNan})));
  EXPECT_THAT(op("reduce_max", empty), Gives(f32({-kInf})));
  EXPECT_THAT(op("reduce_min", empty).with({{"x", iota({1, 0}, kInt32)}}), Gives(i32({2147483647})));
  EXPECT_THAT(op("reduce_max", empty).warning(), HasSubstr("no elements"));
  EXPECT_THAT(op("reduce_argmax", {{"x", iota({1, 0})}}), Refuses("axis 1", "empty"));
}

TEST(Reduction, Int32WrapsOrTruncates) {
  const auto of = [](const char* type, const Tensor& x) { return op(type, {{"x", x}, {"keep_dims", true}}); };
  EXPECT_THAT(of("reduce_prod", i32({2147483647, 2147483647, 5})), Gives(i32({5})));
  EXPECT_THAT(of("reduce_sum_square", i32({2147483647, 2})), Gives(i32({5})));
  EXPECT_THAT(of("reduce_mean", i32({-3, -4})), Gives(i32({-3})));
  EXPECT_THAT(of("reduce_l2_norm", i32({300000, 400001})), Gives(i32({500000})));
}

TEST(Reduction, LogSumExpShiftsByTheMaximum) {
  const OneOp lse =
      op("reduce_log_sum_exp", {{"x", f32({3, 2}, {1000, 1000, -kInf, -kInf, kInf, 0})}, {"axes", i32({1})}});
  EXPECT_THAT(lse, Gives(f32({1000 + std::log(2), -kInf, kInf})));
  EXPECT_THAT(lse.warning(), HasSubstr("range of fp32"));
  EXPECT_EQ(lse.with({{"x", iota({2, 2})}}).warning(), "");
}

TEST(Reduction, ExtremesKeepNan) {
  const std::vector<Arg> rows{{"x", f32({2, 3}, {1, kNan, 3, 4, 6, 5})}, {"axes", i32({1})}};
  EXPECT_THAT(op("reduce_max", rows), Gives(f32({kNan, 6})));
  EXPECT_THAT(op("reduce_min", rows), Gives(f32({kNan, 4})));
}

TEST(Argmax, TakesTheFirstOfATieOrNanAndWarns) {
  const OneOp tie = op("reduce_argmax", {{"x", f32({2, 3}, {1, 7, 7, 9, 0, 0})}});
  EXPECT_THAT(tie, Gives(i32({1, 0})));
  EXPECT_THAT(tie.warning(), HasSubstr("tie at 7"));
  const OneOp columns = tie.with({{"axis", 0}, {"output_dtype", "uint16"}});
  EXPECT_THAT(columns, Gives(vector_of(kUint16, {1, 0, 0})));
  EXPECT_EQ(columns.warning(), "");
  const OneOp nan = op("reduce_argmin", {{"x", f32({0, kNan, -1})}, {"keep_dims", true}});
  EXPECT_THAT(nan, Gives(i32({1})));
  EXPECT_THAT(nan.warning(), HasSubstr("NaN"));
  EXPECT_THAT(op("reduce_argmax", {{"x", iota({65537})}, {"output_dtype", "uint16"}}).warning(), HasSubstr("uint16"));
}

TEST(Cumsum, RunsEitherWayWithOrWithoutItsOwnElement) {
  const OneOp cumsum = op("cumsum", {{"x", i32({1, 2, 4})}});
  EXPECT_THAT(cumsum, Gives(i32({1, 3, 7})));
  EXPECT_THAT(cumsum.with({{"exclusive", true}}), Gives(i32({0, 1, 3})));
  EXPECT_THAT(cumsum.with({{"exclusive", true}, {"reverse", true}}), Gives(i32({6, 4, 0})));
  EXPECT_THAT(cumsum.with({{"x", iota({2, 2})}}), Gives(f32({2, 2}, {0, 1, 2, 4})));
}

}  // namespace
}  // namespace milrun::testing
