#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Linear, WeightIsOutByIn) {
  const OneOp linear = op("linear", {{"x", f32({1, 10})}, {"weight", iota({3, 2})}, {"bias", f32({100, 200, 300})}});
  EXPECT_THAT(linear, Gives(f32({110, 232, 354})));
  EXPECT_THAT(linear.with({{"x", f16({1, 10})}}), Gives(f16({110, 232, 354})));
  EXPECT_THAT(linear.with({{"weight", iota({2, 3})}}), Refuses("2 features", "expects 3"));
  EXPECT_THAT(linear.with({{"bias", f32({1})}}), Refuses("bias has shape [1]"));
}

TEST(Matmul, TransposesAndBroadcasts) {
  const OneOp matmul = op("matmul", {{"x", iota({2, 1, 1, 2})}, {"y", iota({2, 2, 1})}});
  EXPECT_THAT(matmul, Gives(f32({2, 2, 1, 1}, {1, 3, 3, 13})));
  EXPECT_THAT(matmul.with({{"x", iota({2, 2})}, {"y", iota({1, 2})}, {"transpose_x", true}, {"transpose_y", true}}),
              Gives(f32({2, 1}, {2, 3})));
  EXPECT_THAT(matmul.with({{"transpose_y", true}}), Refuses("2 columns", "1 rows"));
  EXPECT_THAT(matmul.with({{"y", iota({2, 2, 1}, kFp16)}}), Refuses("exactly one of them is constant"));
}

TEST(Matmul, DropsTheAxisOfAVector) {
  EXPECT_THAT(op("matmul", {{"x", f32({1, 10})}, {"y", iota({2, 2, 1})}}), Gives(f32({2, 1}, {10, 32})));
  EXPECT_THAT(op("matmul", {{"x", iota({2, 2})}, {"y", f32({1, 10})}}), Gives(f32({10, 32})));
  EXPECT_THAT(op("matmul", {{"x", f32({1, 2})}, {"y", f32({3, 4})}}), Gives(Tensor::scalar(kFp32, 11)));
}

TEST(Matmul, HandlesNoDepthAndInt32Overflow) {
  EXPECT_THAT(op("matmul", {{"x", iota({1, 0})}, {"y", iota({0, 2})}}), Gives(f32({1, 2}, {0, 0})));
  EXPECT_THAT(op("matmul", {{"x", i32({1, 2}, {2147483647, 2})}, {"y", i32({2147483647, 3})}}), Gives(i32({7})));
}

TEST(Einsum, HasTwoEquationsInAnyLetters) {
  const OneOp einsum =
      op("einsum", {{"values", iota({1, 2, 2})}, {"values", f32({2, 1, 1}, {1, 10})}, {"equation", "xyz,zyq->xyq"}});
  EXPECT_THAT(einsum, Gives(f32({1, 2, 1}, {10, 32})));
  EXPECT_THAT(einsum.with({{"equation", "bij,bjk->bik"}}), Refuses("'bij,bjk->bik'", "nchw,nwhu->nchu"));
  EXPECT_THAT(einsum.with({{"equation", "nchw,nwhu->nchu"}}), Refuses("do not fit"));
}

TEST(Attention, ScalesByTheRootOfTheDepthAndMasks) {
  // The scores are 0 and log 3.
  const OneOp attention =
      op("scaled_dot_product_attention", {{"query", f32({1, 1, 4}, {2, 0, 0, 0})},
                                          {"key", f32({1, 2, 4}, {0, 0, 0, 0, std::log(3), 0, 0, 0})},
                                          {"value", f32({1, 2, 1}, {4, 8})}});
  EXPECT_THAT(attention, Gives(f32({1, 1, 1}, {7})));
  EXPECT_THAT(attention.with({{"attn_mask", f32({std::log(3), 0})}}), Gives(f32({1, 1, 1}, {6})));
  const OneOp first = attention.with({{"attn_mask", bools({1, 0})}});
  EXPECT_THAT(first, Gives(f32({1, 1, 1}, {4})));
  EXPECT_EQ(first.warning(), "");
  const OneOp neither = attention.with({{"attn_mask", bools({0, 0})}});
  EXPECT_THAT(neither, Gives(f32({1, 1, 1}, {kNan})));
  EXPECT_THAT(neither.warning(), HasSubstr("every key"));
  EXPECT_THAT(attention.with({{"attn_mask", iota({3, 2})}}), Refuses("attn_mask has shape [3, 2]"));
  EXPECT_THAT(attention.with({{"value", iota({1, 3, 1})}}), Refuses("value has shape [1, 3, 1]"));
}

}  // namespace
}  // namespace milrun::testing
