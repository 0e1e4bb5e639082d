#include "golden/verdict/noise.h"

#include "tests/support/sources.h"

namespace milrun::golden {
namespace {

using testing::normal_input;
using testing::one_input;
using testing::scaled_by;

std::vector<double> with_noise(const std::shared_ptr<const Program>& program, const Steps& inputs, int run,
                               double amplitude) {
  Experiment experiment(program, nullptr, {});
  const Reference reference(experiment, {});
  RoundingNoise noise(reference, run, amplitude);
  return experiment.run(Work::kMeasureNoise, Precision::kFp64, inputs, {amplitude == 0 ? nullptr : &noise})[0][0]
      .tensor()
      .to_vector();
}

TEST(RoundingNoise, MovesAResultByAtMostHalfAUnitOfItsDeclaredDType) {
  for (const DType dtype : {kFp16, kFp32}) {
    const auto program =
        testing::converted(dtype, {999}, [](Builder& b, ValueId x) { return b.op("exp", {{"x", x}}); });
    std::vector<double> exact_inputs;
    for (int i = 1; i <= 999; ++i) exact_inputs.push_back(i / 1024.0);
    const std::vector<double> exact = with_noise(program, one_input(exact_inputs), 0, 0);
    const std::vector<double> noisy = with_noise(program, one_input(exact_inputs), 0, 1);
    double largest = 0;
    for (size_t i = 0; i < exact.size(); ++i)
      largest = std::max(largest, std::abs(noisy[i] - exact[i]) / ulp(exact[i], dtype));
    EXPECT_LE(largest, 0.5);
    EXPECT_GT(largest, 0.45);
  }
}

TEST(RoundingNoise, LeavesExactValuesAloneAndMovesAnInexactConstantAsOne) {
  const Steps whole = one_input({1, 2, 4, 8});
  EXPECT_THAT(with_noise(scaled_by(kFp16, 1.5, 4), whole, 0, 1), ::testing::ElementsAre(1.5, 3, 6, 12));
  EXPECT_NE(with_noise(scaled_by(kFp16, 0.1, 4), whole, 0, 1), with_noise(scaled_by(kFp16, 0.1, 4), whole, 0, 0));
}

TEST(RoundingNoise, DependsOnTheRunAloneAndReversesWithItsAmplitude) {
  const auto program = testing::converted(kFp16, {64}, [](Builder&, ValueId x) { return x; });
  const auto moved = [&](int run, double amplitude) { return with_noise(program, normal_input(), run, amplitude); };
  EXPECT_EQ(moved(1, 1), moved(1, 1));
  EXPECT_NE(moved(1, 1), moved(2, 1));
  for (size_t i = 0; i < 64; ++i) EXPECT_NEAR(moved(1, 4)[i] + moved(1, -4)[i], 2 * moved(1, 0)[i], 1e-12);
}

TEST(Spread, AddsTheSharedMoveToEachElementsLargest) {
  Spread spread({1.5, 1.5, 1.5});
  spread.add(std::vector{1.6, 1.5, 1.48}, 1);
  spread.add(std::vector{1.3, 1.5, 1.5}, 4);  // Strong noise counts for as much less.
  spread.settle(false, Scales(spread.exact()));
  EXPECT_NEAR(spread.noise(0), 0.1 + 0.02, 1e-5);
  EXPECT_NEAR(spread.noise(1), 0.02, 1e-5);
  EXPECT_FALSE(spread.moved(1));
  EXPECT_TRUE(spread.reached(0, 1.31, 0));
  EXPECT_FALSE(spread.reached(0, 1.29, 0));
}

TEST(Spread, AFlipOfOneWholeNumberExcusesNoOther) {
  Spread spread({0, 1, 1});
  spread.add(std::vector<double>{1, 0, 1}, 1);
  spread.settle(true, Scales(spread.exact()));
  EXPECT_EQ(spread.noise(2), 0);
}

TEST(NoiseTest, MakesOnlyTheRunsThatItNeeds) {
  const Steps inputs = normal_input();
  const auto runs_for = [&](DType dtype, double factor, bool should_pass) {
    int runs = 0;
    testing::ElementwiseSource source([](double x) { return 0.1 * x; });
    Experiment experiment(scaled_by(dtype, factor), &source, {},
                          [&](Work work) { runs += work == Work::kMeasureNoise ? 1 : 0; });
    const std::vector<Target> targets =
        pair_outputs(experiment.run(Work::kRunModel, Precision::kDeclared, inputs), source.run(inputs));
    Reference reference(experiment, inputs[0]);
    NoiseTest test(reference, inputs, targets);
    test.look(Look::kDeclared);
    EXPECT_EQ(test.passes_by_all_runs(), should_pass);
    return runs;
  };
  EXPECT_EQ(runs_for(kFp32, 0.1, true), 0);
  EXPECT_EQ(runs_for(kFp16, 0.1, true), policy::kNoiseRuns);
  EXPECT_EQ(runs_for(kFp16, 0.11, false), policy::kNoiseRuns + 2 * policy::kJumpRunPairs);
}

}  // namespace
}  // namespace milrun::golden
