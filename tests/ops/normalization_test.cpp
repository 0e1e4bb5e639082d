#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

TEST(LayerNorm, TakesAllAxesUnlessTold) {
  const OneOp norm = op("layer_norm", {{"x", f32({2, 2}, {0, 0, 6, 6})}, {"epsilon", 16.0}});
  EXPECT_THAT(norm, Gives(f32({2, 2}, {-0.6, -0.6, 0.6, 0.6})));
  EXPECT_THAT(norm.with({{"axes", i32({-1})}}), Gives(f32({2, 2}, {0, 0, 0, 0})));
  EXPECT_THAT(norm.with({{"axes", i32({0})}, {"gamma", f32({5, 10})}, {"beta", f32({1, 2})}}),
              Gives(f32({2, 2}, {-2, -2, 8, 8})));
  EXPECT_THAT(norm.with({{"gamma", f32({1, 2})}}), Refuses("gamma has shape [2]", "[2, 2]"));
}

TEST(LayerNorm, SurvivesALargeMean) {
  EXPECT_THAT(op("layer_norm", {{"x", f32({1e6 - 1, 1e6 + 1})}, {"epsilon", 0.0}}), Gives(f32({-1, 1})));
}

TEST(ChannelNorms, GoByAxisOne) {
  const std::vector<Arg> shared{{"x", f32({1, 2, 2}, {1, 3, 10, 30})}, {"gamma", f32({1, 2})}, {"epsilon", 0.0}};
  EXPECT_THAT(op("instance_norm", shared), Gives(f32({1, 2, 2}, {-1, 1, -2, 2})));
  const OneOp batch = op("batch_norm", shared).with({{"mean", f32({1, 10})}, {"variance", f32({4, 100})}});
  EXPECT_THAT(batch, Gives(f32({1, 2, 2}, {0, 1, 0, 4})));
  EXPECT_THAT(batch.with({{"variance", f32({4})}}), Refuses("variance has shape [1]"));
}

TEST(L2Norm, TakesTheLastThreeAxesWithEpsilonUnderTheRoot) {
  const OneOp norm = op("l2_norm", {{"x", f32({2, 2, 1, 1}, {3, 0, 0, 0})}, {"epsilon", 16.0}});
  EXPECT_THAT(norm, Gives(f32({2, 2, 1, 1}, {0.6, 0, 0, 0})));
  EXPECT_THAT(norm.with({{"x", iota({2, 2})}}), Refuses("rank 2", "3 or more"));
}

TEST(LocalResponseNorm, AnEvenSizeReachesFurtherBack) {
  const OneOp norm =
      op("local_response_norm", {{"x", f32({1, 3, 1}, {1, 2, 3})}, {"size", 2}, {"alpha", 2.0}, {"beta", 1.0}});
  EXPECT_THAT(norm, Gives(f32({1, 3, 1}, {1.0 / 2, 2.0 / 6, 3.0 / 14})));
  EXPECT_THAT(norm.with({{"size", 0}}), Refuses("size is 0"));
}

}  // namespace
}  // namespace milrun::testing
