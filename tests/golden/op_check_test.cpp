#include "golden/selfcheck/op_check.h"

#include <gmock/gmock.h>

#include <cmath>

#include "golden/sources/torch_module.h"
#include "runtime/ops/builder.h"
#include "runtime/session/session.h"
#include "tests/support/run_op.h"
#include "tests/support/tamper.h"

namespace milrun::golden {
namespace {

using ::testing::HasSubstr;
using namespace milrun::testing;

using Change = std::function<double(double)>;

struct Outcome {
  int64_t compared = 0;
  int64_t skipped = 0;
  std::vector<KernelFault> faults;  // Their ops are gone.
};

Outcome checked(Program program, const Features& inputs, Observer* tamper, Precision precision) {
  const auto plan = std::make_shared<const Plan>(std::make_shared<const Program>(std::move(program)),
                                                 PlanOptions{.precision = precision});
  OpCheck check(*libtorch().oracle());
  Observers observers{tamper, &check};
  Session(plan, {.threads = 1}).run(inputs, &observers);
  return {check.compared(), check.skipped(), check.faults()};
}

// Whether the op passes once the last element of its result is changed.
bool tolerates(const OneOp& one, const Change& change, Precision precision = Precision::kDeclared) {
  Builder b(one.opset);
  std::vector<Argument> arguments;
  for (const Arg& argument : one.arguments) arguments.push_back({argument.name, b.constant(argument.value)});
  const ValueId y = b.op(one.type, arguments);
  Tamper tamper(one.type, change);
  return checked(std::move(b).finish({y}), {}, &tamper, precision).faults.empty();
}

Change by_ulps(int count, DType dtype) {
  return [=](double value) { return value + count * ulp(value, dtype); };
}
Change to(double replacement) {
  return [=](double) { return replacement; };
}

TEST(OpCheck, NamesTheOneOpAndElementThatAreWrong) {
  for (const Precision precision : {Precision::kDeclared, Precision::kFp32, Precision::kFp64}) {
    const auto run = [&](Observer* tamper) {
      Builder b;
      const ValueId x = b.input("x", kFp32, {3, 77});
      const ValueId weights = b.op("softmax", {{"x", b.op("sin", {{"x", x}})}}, "weights");
      const ValueId y = b.op("reduce_sum", {{"x", weights}});
      return checked(std::move(b).finish({y}), {{"x", iota({3, 77})}}, tamper, precision);
    };
    EXPECT_EQ(run(nullptr).compared, 3);
    EXPECT_TRUE(run(nullptr).faults.empty());

    Tamper tamper("softmax", [](double value) { return value * 1.0001; });
    const std::vector<KernelFault> faults = run(&tamper).faults;
    ASSERT_EQ(faults.size(), 1);  // The sum is right for what it was given.
    EXPECT_EQ(faults[0].result, "weights");
    EXPECT_THAT(faults[0].extent, HasSubstr("1 of 231 elements"));
    EXPECT_THAT(faults[0].worst, HasSubstr("at [2, 76]"));
  }
}

TEST(OpCheck, SkipsOnlyRandomOps) {
  Builder b;
  const ValueId y = b.op("abs", {{"x", b.op("random_normal", {{"shape", b.integers({4})}})}});
  const Outcome outcome = checked(std::move(b).finish({y}), {}, nullptr, Precision::kDeclared);
  EXPECT_EQ(outcome.compared, 1);
  EXPECT_EQ(outcome.skipped, 1);
}

TEST(OpCheck, AllowsNothingForCopiesIntegersAndBasicArithmetic) {
  EXPECT_FALSE(tolerates(op("reverse", {{"x", f32({0.1, 0.2})}}), by_ulps(1, kFp32)));
  EXPECT_FALSE(tolerates(op("real_div", {{"x", 1.0}, {"y", 3.0}}), by_ulps(1, kFp32)));
  EXPECT_FALSE(tolerates(op("reduce_sum", {{"x", i32({1 << 30, 5})}}), [](double value) { return value + 1; }));
}

TEST(OpCheck, AllowsAFewUlpsOfTheWorkingDTypeForAFunction) {
  const OneOp exp = op("exp", {{"x", 0.3}});
  EXPECT_TRUE(tolerates(exp, by_ulps(2, kFp32)));
  EXPECT_FALSE(tolerates(exp, by_ulps(10, kFp32)));
  EXPECT_TRUE(tolerates(exp, by_ulps(2, kFp64), Precision::kFp64));
  EXPECT_FALSE(tolerates(exp, by_ulps(10, kFp64), Precision::kFp64));
}

TEST(OpCheck, WantsTheRoundingThatThePrecisionCallsFor) {
  const OneOp exp = op("exp", {{"x", f16({0.5})}});
  EXPECT_FALSE(tolerates(exp, by_ulps(1, kFp16)));
  EXPECT_FALSE(tolerates(exp, to(std::exp(0.5))));
  EXPECT_FALSE(tolerates(exp, to(round_to(std::exp(0.5), kFp16)), Precision::kFp32));
}

TEST(OpCheck, JudgesASumByTheSizeOfItsTerms) {
  const OneOp cancelling = op("reduce_sum", {{"x", f32({1e8, 1, -1e8})}});
  EXPECT_TRUE(tolerates(cancelling, to(0)));
  EXPECT_FALSE(tolerates(cancelling, to(1000)));
  EXPECT_FALSE(tolerates(cancelling, to(0), Precision::kFp64));
}

TEST(OpCheck, AllowsForErrorsThatPileUpInAPlainLoopAtFp64) {
  constexpr int kTerms = 200'000;
  const Tensor terms = Tensor::full(kFp32, {kTerms}, 0.1);
  double total = 0;
  for (int i = 0; i < kTerms; ++i) total += terms.at(i) * terms.at(i);
  EXPECT_TRUE(tolerates(op("reduce_sum_square", {{"x", terms}}), to(total), Precision::kFp64));
}

TEST(OpCheck, LetsBatchNormOverflowBeforeGammaScalesItDown) {
  const OneOp norm =
      op("batch_norm",
         {{"x", f32({1, 1, 1}, {2e38})}, {"mean", f32({0})}, {"variance", f32({0.25})}, {"gamma", f32({0.5})}});
  EXPECT_TRUE(tolerates(norm, to(kInf)));
  EXPECT_FALSE(tolerates(norm.with({{"variance", f32({1})}}), to(kInf)));
}

TEST(OpCheck, AgreesOnEluOfZeroWithAnInfiniteAlpha) {
  const OneOp elu = op("elu", {{"x", f32({0, 1})}, {"alpha", kInf}});
  EXPECT_THAT(elu, Gives(f32({0, 1})));
  EXPECT_TRUE(tolerates(elu, to(1)));
}

TEST(OpCheck, WrapsEachQuotientOfARepeatedScatter) {
  const OneOp scatter =
      op("scatter", {{"data", i32({-0x1p31})}, {"indices", i32({0, 0})}, {"updates", i32({-1, -2})}, {"mode", "div"}});
  EXPECT_TRUE(tolerates(scatter, to(0x1p30)));
  EXPECT_FALSE(tolerates(scatter, to(-0x1p30)));
}

TEST(OpCheck, JudgesAnLstmCellWhoseTermsCancelByTheirSize) {
  // All gates are one half, and the new cell state is the old one's opposite to seven digits.
  const OneOp lstm = op("lstm", {{"x", f32({1, 1, 1}, {1})},
                                 {"initial_h", f32({1, 1}, {0})},
                                 {"initial_c", f32({1, 1}, {-std::tanh(1.0)})},
                                 {"weight_ih", f32({4, 1}, {0, 0, 0, 1})},
                                 {"weight_hh", f32({4, 1}, {0, 0, 0, 0})}});
  EXPECT_TRUE(tolerates(lstm, [](double value) { return value + 5e-17; }, Precision::kFp64));
  EXPECT_FALSE(tolerates(lstm, [](double value) { return value + 1e-13; }, Precision::kFp64));
}

TEST(OpCheck, AllowsForRecurrentInputTermsThatCancelExactly) {
  const OneOp rnn = op("rnn", {{"x", f32({1, 1, 2}, {3, -3})},
                               {"initial_h", f32({1, 1}, {1e-4})},
                               {"weight_ih", f32({1, 2}, {1, 1})},
                               {"weight_hh", f32({1, 1}, {1})}});
  EXPECT_TRUE(tolerates(rnn, [](double value) { return value + 2e-16; }, Precision::kFp64));
  EXPECT_FALSE(tolerates(rnn, [](double value) { return value + 1e-12; }, Precision::kFp64));
}

TEST(OpCheck, WantsNanAndInfinityInTheRightPlaces) {
  EXPECT_FALSE(tolerates(op("exp", {{"x", kNan}}), to(0)));
  EXPECT_FALSE(tolerates(op("exp", {{"x", 1.0}}), to(kNan)));
  EXPECT_FALSE(tolerates(op("reduce_sum", {{"x", f32({kInf, 1})}}), to(kNan)));
  EXPECT_FALSE(tolerates(op("reduce_sum", {{"x", f16({65504, 65504})}}), to(65504)));
}

TEST(OpCheck, LeavesASumOpenOnlyWhereItsWorkingDTypeCanOverflow) {
  const OneOp sum = op("reduce_sum", {{"x", f32({3e38, 3e38, -3e38})}});
  EXPECT_TRUE(tolerates(sum, to(kInf)));
  EXPECT_FALSE(tolerates(sum, to(kInf), Precision::kFp64));
}

}  // namespace
}  // namespace milrun::golden
