#include <gmock/gmock.h>

#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "golden/reduce.h"
#include "tests/support/sources.h"

namespace milrun::golden {
namespace {

using testing::check;
using ::testing::Contains;
using testing::converted;
using ::testing::ElementsAre;
using testing::ElementwiseSource;
using ::testing::Field;
using testing::HasRule;
using ::testing::HasSubstr;
using testing::normal_input;
using testing::one_input;
using testing::Says;
using testing::scaled_by;
using testing::with_scalar;

const ElementwiseSource kTimesATenth([](double x) { return 0.1 * x; });

TEST(Verdict, RoundingAloneIsAPass) {
  for (const DType dtype : {kFp16, kFp32}) {
    const Report report = check(scaled_by(dtype, 0.1), kTimesATenth, normal_input());
    EXPECT_EQ(report.verdict, Verdict::kPass) << to_text(report);
    EXPECT_LT(report.outputs[0].noise_ratio.value(), 1.5);
  }
}

TEST(Verdict, SavingRunsChangesNoVerdict) {
  int saved = 0;
  for (const DType dtype : {kFp16, kFp32}) {
    for (int power = 0; power < 46; ++power) {
      const double factor = 1e-8 * std::pow(1.5, power);
      int runs = 0;
      ParityOptions options{.progress = [&](Work) { ++runs; }};
      const auto program = scaled_by(dtype, 0.1 * (1 + factor));
      const Kind by_all_runs = check(program, kTimesATenth, normal_input(), options).kind;
      saved += std::exchange(runs, 0);
      options.judge.frugal_above_elements = 0;
      EXPECT_EQ(check(program, kTimesATenth, normal_input(), options).kind, by_all_runs) << dtype << " " << factor;
      saved -= runs;
    }
  }
  EXPECT_GT(saved, 100);
}

TEST(Verdict, AFaultFarInsideTheBudgetIsStillLogic) {
  const Report report = check(scaled_by(kFp32, 0.10001), kTimesATenth, normal_input());
  EXPECT_EQ(report.kind, Kind::kLogic);
  EXPECT_EQ(report.diagnosis.culprit, "scaled");
  EXPECT_THAT(report.diagnosis.hints, Contains(Says("y is 0.10001; with 0.1,")));
}

TEST(Verdict, OneWrongElementAmongManyIsLogic) {
  const Steps inputs = normal_input(100000);
  const double chosen = inputs[0][0].tensor().at(54321);
  const ElementwiseSource source([&](double x) { return x == chosen ? 0.1 * x + 0.01 : 0.1 * x; });
  const Report report = check(scaled_by(kFp16, 0.1, 100000), source, inputs);
  EXPECT_EQ(report.kind, Kind::kLogic);
  EXPECT_EQ(report.outputs[0].differing, 1);
  EXPECT_EQ(report.outputs[0].worst_index, Index{54321});
}

TEST(Verdict, AConstantThatRoundsToAShortFractionIsNotAFault) {
  const auto program = converted(kFp16, {3}, [](Builder& b, ValueId x) {
    return b.op("maximum", {{"x", x}, {"y", b.constant(Tensor::scalar(kFp16, 0.50012))}});
  });
  const ElementwiseSource source([](double x) { return std::max(x, 0.50012); });
  EXPECT_EQ(check(program, source, one_input({-1, 0, 2})).verdict, Verdict::kPass);
}

TEST(Verdict, AStepThatRoundingCanFlipIsNotLogic) {
  // 0.1 is stored a little low, so even at fp64 each multiple of 10 falls just short of its whole number.
  const auto program = converted(
      kFp16, {4}, [](Builder& b, ValueId x) { return b.op("floor", {{"x", with_scalar(b, "mul", x, 0.1)}}); });
  const ElementwiseSource source([](double x) { return std::floor(x / 10); });
  const Report report = check(program, source, one_input({10, 20, 35, 40}));
  EXPECT_EQ(report.verdict, Verdict::kPass) << to_text(report);
  EXPECT_EQ(report.outputs.at(0).compared, 4);
  const ElementwiseSource rounds_up([](double x) { return std::ceil(x / 10); });
  EXPECT_EQ(check(program, rounds_up, one_input({10, 20, 35, 40})).kind, Kind::kLogic);
}

TEST(Verdict, TheOrderOfATieIsLeftOutWithAWarning) {
  const auto program =
      converted(kFp32, {4}, [](Builder& b, ValueId x) { return b.op("argsort", {{"x", x}}, "order"); });
  const auto against = [&](const std::vector<double>& order) {
    ExpectedOutputs expected({{{"order", Tensor::of(kInt64, {4}, order)}}});
    return check_parity(program, &expected, one_input({1, 5, 5, 0}));
  };
  const Report other_order = against({2, 1, 0, 3});
  EXPECT_EQ(other_order.verdict, Verdict::kPass) << to_text(other_order);
  EXPECT_EQ(other_order.outputs[0].left_out, 2);
  EXPECT_THAT(other_order.warnings, Contains(Field(&Finding::op, "order")));
  EXPECT_EQ(against({2, 1, 3, 0}).kind, Kind::kLogic);
}

std::shared_ptr<const Program> root_of_square() {
  return converted(kFp16, {3}, [](Builder& b, ValueId x) {
    const ValueId square = b.op("square", {{"x", with_scalar(b, "add", x, 1, "shifted")}}, "square");
    return b.op("tanh", {{"x", with_scalar(b, "mul", b.op("sqrt", {{"x", square}}, "root"), 0x1p-9, "small")}}, "y");
  });
}
const ElementwiseSource kRootOfSquare([](double x) { return std::tanh(std::abs(x + 1) / 512); });

TEST(Verdict, OverflowIsFoundThoughItNeverReachesAnOutputAndComesWithAFix) {
  const Report report = check(root_of_square(), kRootOfSquare, one_input({1, 300, 20}));
  EXPECT_EQ(report.kind, Kind::kOverflow);
  EXPECT_EQ(report.diagnosis.culprit, "square");
  EXPECT_THAT(report.diagnosis.fp32_fix.value().get<Names>("ops"), ElementsAre("square", "root"));
  EXPECT_THAT(op_selector(*report.diagnosis.fp32_fix), HasSubstr(R"(not in {"square", "sqrt"})"));
}

TEST(Verdict, AnAuditNeedsNoSourceAndGivesHeadroom) {
  const Report fine = check_parity(root_of_square(), nullptr, one_input({1, 127, 20}));
  EXPECT_EQ(fine.verdict, Verdict::kPass);
  EXPECT_DOUBLE_EQ(std::ranges::find(fine.diagnosis.ops, "square", &OpReport::name)->headroom().value(),
                   65504.0 / (128 * 128));
  EXPECT_EQ(check_parity(root_of_square(), nullptr, one_input({1, 300, 20})).kind, Kind::kOverflow);
}

TEST(Verdict, IntegersThatPassThroughFp16AreHeldExactly) {
  const auto program =
      converted(kFp16, {2}, [](Builder& b, ValueId x) { return b.op("cast", {{"x", x}, {"dtype", b.text("int32")}}); });
  const ElementwiseSource source([](double x) { return x; }, kInt64);
  EXPECT_EQ(check(program, source, one_input({5, 2048})).verdict, Verdict::kPass);
  const Report report = check(program, source, one_input({5, 2049}));
  EXPECT_EQ(report.kind, Kind::kPrecision);
  EXPECT_EQ(report.diagnosis.culprit, "x_inner");
}

TEST(Verdict, DamageInAConstantIsNotFixedByKeepingOps) {
  const auto program = converted(
      kFp16, {3}, [](Builder& b, ValueId x) { return b.op("sin", {{"x", with_scalar(b, "mul", x, 1.0004 / 3)}}); });
  const Report report = check(program, ElementwiseSource([](double x) { return std::sin(x * 1.0004 / 3); }),
                              one_input({2000, 1500, 1900}));
  EXPECT_EQ(report.kind, Kind::kPrecision);
  EXPECT_FALSE(report.diagnosis.fp32_fix);
  EXPECT_THAT(report.diagnosis.hints, Contains(Says("stored constants")));
}

TEST(Verdict, NanEqualsNanButNotANumber) {
  const auto program = converted(kFp32, {2}, [](Builder& b, ValueId x) { return b.op("sqrt", {{"x", x}}); });
  EXPECT_EQ(check(program, ElementwiseSource([](double x) { return std::sqrt(x); }), one_input({4, -1})).verdict,
            Verdict::kPass);
  EXPECT_EQ(check(program, ElementwiseSource([](double x) { return std::sqrt(std::abs(x)); }), one_input({4, -1})).kind,
            Kind::kLogic);
}

TEST(Verdict, AToleranceMeansWhatItDoesInAssertClose) {
  const ElementwiseSource source([](double x) { return 2 * x; });
  const auto verdict = [&](double atol, double rtol) {
    return check(scaled_by(kFp32, 3, 2), source, one_input({1, 4}), {.judge = {{.tolerance = Tolerance{atol, rtol}}}})
        .verdict;
  };
  EXPECT_EQ(verdict(4, 0), Verdict::kPass);
  EXPECT_EQ(verdict(3.9, 0), Verdict::kFail);
  EXPECT_EQ(verdict(0, 0.5), Verdict::kPass);
  EXPECT_EQ(verdict(0, 0.4), Verdict::kFail);  // Relative to the source's value, not the model's.
  EXPECT_EQ(verdict(2, 0.25), Verdict::kPass);
}

TEST(Verdict, OutputsPairByNameAndOtherwiseByPosition) {
  Builder b;
  const ValueId x = b.input("x", kFp32, {1});
  const std::vector outputs{with_scalar(b, "add", x, 1, "one"), with_scalar(b, "add", x, 2, "two")};
  const auto program = std::make_shared<const Program>(std::move(b).finish(outputs));
  const auto against = [&](const Features& saved) {
    ExpectedOutputs expected({saved});
    return check_parity(program, &expected, one_input({0}));
  };
  const Tensor one = Tensor::scalar(kFp32, 1);
  const Tensor two = Tensor::scalar(kFp32, 2);
  EXPECT_EQ(against({{"two", two}, {"one", one}}).verdict, Verdict::kPass);
  EXPECT_EQ(against({{"two", two}}).verdict, Verdict::kPass);
  EXPECT_EQ(against({{"a", one}, {"b", two}}).verdict, Verdict::kPass);
  EXPECT_EQ(against({{"a", two}, {"b", one}}).kind, Kind::kLogic);
  EXPECT_EQ(against({{"a", one}}).kind, Kind::kShape);
  EXPECT_EQ(against({}).verdict, Verdict::kError);
}

TEST(Verdict, OnlyWhatDependsOnRandomOpsIsLeftOut) {
  const auto program = converted(kFp32, {2}, [](Builder& b, ValueId x) {
    const ValueId drawn = b.op("random_normal", {{"shape", b.integers({3})}});
    const ValueId noise = b.op("cast", {{"x", drawn}, {"dtype", b.text("fp32")}});
    return b.op("concat", {{"values", x}, {"values", noise}, {"axis", b.integer(0)}}, "y");
  });
  const auto against = [&](const std::vector<double>& values) {
    ExpectedOutputs expected({{{"y", Tensor::of(kFp32, {5}, values)}}});
    return check_parity(program, &expected, one_input({1, 2}));
  };
  const Report report = against({1, 2, 9, 9, 9});
  EXPECT_EQ(report.verdict, Verdict::kPass);
  EXPECT_THAT(report.warnings, Contains(Says("left out 3 of 5")));
  EXPECT_EQ(against({1, 3, 9, 9, 9}).kind, Kind::kLogic);
}

TEST(Verdict, ASourceThatIsNotRepeatableCannotBeJudged) {
  Random random(3);
  const Report report =
      check(scaled_by(kFp32, 1), ElementwiseSource([&](double x) { return x + random.normal(); }), normal_input());
  EXPECT_EQ(report.verdict, Verdict::kError);
  EXPECT_THAT(report.summary, Says("each time it runs"));
}

TEST(DrawnInputs, FindAFaultThatOnlyLargeValuesShow) {
  const Report report = check(scaled_by(kFp32, 1), ElementwiseSource([](double x) { return std::min(x, 20.0); }), {});
  EXPECT_EQ(report.kind, Kind::kLogic);
  EXPECT_THAT(report.diagnosis.hints, Contains(Says("large values")));
  EXPECT_EQ(
      check(scaled_by(kFp32, 1), ElementwiseSource([](double x) { return std::min(x, 20.0); }), report.inputs).kind,
      Kind::kLogic);
}

TEST(DrawnInputs, ThatTheSourceRefusesAreNotTheModelsFault) {
  const auto positive_only = [](double x) {
    require(x >= 0, "negative");
    return x;
  };
  const Report report = check(scaled_by(kFp32, 1), ElementwiseSource(positive_only), {});
  EXPECT_EQ(report.verdict, Verdict::kPass);
  EXPECT_EQ(report.measures.thorough, 1);
  EXPECT_EQ(check(scaled_by(kFp32, 1), ElementwiseSource([](double) -> double { throw Error("no"); }), {}).verdict,
            Verdict::kError);
}

TEST(Reduce, KeepsOnlyTheOpsThatOverflow) {
  ElementwiseSource source = kRootOfSquare;
  const Reduction reduction = reduce(root_of_square(), &source, one_input({1, 300, 20}), {});
  EXPECT_EQ(reduction.report.kind, Kind::kOverflow);
  EXPECT_THAT(reduction.program->function().body.operations,
              ElementsAre(Field(&Operation::type, "cast"), Field(&Operation::type, "square")));
  EXPECT_THAT(reduction.expected[0][0].tensor().to_vector(), ElementsAre(4, 301 * 301, 441));
}

}  // namespace
}  // namespace milrun::golden
