#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

constexpr int kDraws = 20'000;

std::vector<double> drawn(const OneOp& one) { return one.run(KernelSet::kReference)[0].to_vector(); }

// The share of draws that are at most `bound` is `expected`, within five standard errors.
void expect_share(const std::vector<double>& draws, double bound, double expected) {
  const double share = std::ranges::count_if(draws, [&](double x) { return x <= bound; }) / double{kDraws};
  EXPECT_NEAR(share, expected, 5 * std::sqrt(expected * (1 - expected) / kDraws)) << "up to " << bound;
}

TEST(RandomOps, UniformCoversItsRangeWithoutTheUpperBound) {
  const std::vector<double> draws =
      drawn(op("random_uniform",
               {{"shape", i32({kDraws})}, {"low", Tensor::scalar(kFp16, 4)}, {"high", Tensor::scalar(kFp16, 8)}}));
  EXPECT_EQ(std::ranges::min(draws), 4);
  EXPECT_LT(std::ranges::max(draws), 8);
  expect_share(draws, 5, 0.25);
  expect_share(draws, 7, 0.75);
}

TEST(RandomOps, NormalHasItsMeanDeviationAndTails) {
  const std::vector<double> draws =
      drawn(op("random_normal", {{"shape", i32({kDraws})}, {"mean", 3.0}, {"stddev", 2.0}}));
  expect_share(draws, 3, 0.5);
  expect_share(draws, 5, 0.8413);
  expect_share(draws, -1, 0.02275);
}

TEST(RandomOps, BernoulliGivesOneWithItsProbability) {
  const OneOp coin = op("random_bernoulli", {{"shape", i32({kDraws})}, {"prob", 0.2}});
  expect_share(drawn(coin), 0, 0.8);
  EXPECT_THAT(coin.with({{"shape", i32({2})}, {"prob", 1.0}}), Gives(f32({1, 1})));
  EXPECT_THAT(coin.with({{"shape", i32({-1})}}), Refuses("negative"));
}

TEST(RandomOps, CategoriesFollowLogitsOrProbabilities) {
  const OneOp logits = op("random_categorical", {{"x", f32({1000, -kInf, 1000 + std::log(3)})}, {"size", kDraws}});
  const OneOp probabilities = logits.with({{"x", f32({2, 0, 6})}, {"mode", "probs"}});
  for (const std::vector<double>& draws : {drawn(logits), drawn(probabilities)}) {
    expect_share(draws, 0, 0.25);
    EXPECT_EQ(std::ranges::count(draws, 1), 0);
  }
  EXPECT_THAT(probabilities.with({{"x", f32({2, 2}, {0, 1, 1, 0})}, {"size", 2}}), Gives(f32({2, 2}, {1, 1, 0, 0})));
  EXPECT_THAT(probabilities.with({{"x", f32({1, -1})}}), Refuses("not a probability"));
  EXPECT_THAT(logits.with({{"x", f32({kNan, 0})}}), Refuses("no distribution"));
  EXPECT_THAT(logits.with({{"x", f32({})}}), Refuses("no distribution"));
}

TEST(RandomOps, FollowTheirSeed) {
  const OneOp seeded = op("random_normal", {{"shape", i32({4})}, {"seed", 1}});
  EXPECT_EQ(drawn(seeded), drawn(seeded));
  EXPECT_NE(drawn(seeded), drawn(seeded.with({{"seed", 2}})));
  EXPECT_THAT(seeded.warning(), ::testing::HasSubstr("other numbers"));
}

}  // namespace
}  // namespace milrun::testing
