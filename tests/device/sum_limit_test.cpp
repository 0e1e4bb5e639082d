#include <gmock/gmock.h>

#include "tests/support/sources.h"

namespace milrun::golden {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using testing::HasRule;
using ::testing::IsEmpty;
using ::testing::Not;
using testing::Says;

// Its sum climbs to twice the input, and comes back down to once that.
std::shared_ptr<const Program> up_and_down(DType dtype) {
  return testing::converted(dtype, {3}, [&](Builder& b, ValueId x) {
    const ValueId sum =
        b.op("linear", {{"x", x}, {"weight", b.constant(Tensor::of(dtype, {1, 3}, {1, 1, -1}))}}, "sum");
    return testing::with_scalar(b, "mul", sum, 0.5, "half");
  });
}

Report audit_of(double each, DType dtype = kFp16, Precision precision = Precision::kDeclared) {
  ParityOptions options;
  options.run.plan.precision = precision;
  return check_parity(up_and_down(dtype), nullptr, testing::one_input({each, each, each}), options);
}

Names kept_ops(const Report& report) {
  return report.diagnosis.fp32_fix ? report.diagnosis.fp32_fix->get<Names>("ops") : Names();
}

TEST(SumLimit, AVerdictWarnsFromHalfOfItOn) {
  EXPECT_THAT(audit_of(8000).warnings, IsEmpty());
  const Report near = audit_of(8400);
  EXPECT_EQ(near.verdict, Verdict::kPass);
  ASSERT_THAT(near.warnings, ElementsAre(Says("a larger input would give inf")));
  EXPECT_EQ(near.warnings[0].op, "sum");
  EXPECT_EQ(near.warnings[0].get<double>("peak"), 16800);
  EXPECT_THAT(kept_ops(near), IsEmpty());
}

TEST(SumLimit, APartialSumBeyondItGetsAFixThoughTheOutputsAreRight) {
  const Report report = audit_of(-20000);
  EXPECT_EQ(report.verdict, Verdict::kPass);
  EXPECT_THAT(report.warnings, ElementsAre(Says("so it would give inf")));
  EXPECT_THAT(kept_ops(report), ElementsAre("sum"));
}

TEST(SumLimit, WhatCannotRunOnTheNeuralEngineHasNone) {
  EXPECT_THAT(audit_of(20000, kFp32).warnings, IsEmpty());
  EXPECT_THAT(audit_of(20000, kFp16, Precision::kFp32).warnings, IsEmpty());
}

TEST(SumLimit, TheEstimateFailsThereAndSaysThatItIsOne) {
  const Report failed = audit_of(20000, kFp16, Precision::kAne);
  EXPECT_EQ(failed.kind, Kind::kOverflow);
  EXPECT_EQ(failed.diagnosis.culprit, "sum");
  const Report passed = audit_of(100, kFp16, Precision::kAne);
  EXPECT_EQ(passed.verdict, Verdict::kPass);
  for (const Report* report : {&failed, &passed}) EXPECT_THAT(to_text(*report), ::testing::HasSubstr("an estimate"));
  EXPECT_THAT(audit_of(100).diagnosis.hints, Not(Contains(HasRule(Rule::kEstimated))));
}

TEST(SumLimit, AFixOfAnotherOverflowKeepsClearOfIt) {
  const auto program = testing::converted(kFp16, {3}, [](Builder& b, ValueId x) {
    const ValueId sum =
        b.op("linear", {{"x", x}, {"weight", b.constant(Tensor::of(kFp16, {1, 3}, {1, 1, -2}))}}, "sum");
    const ValueId root = b.op("sqrt", {{"x", b.op("square", {{"x", x}}, "square")}}, "root");
    return b.op("add", {{"x", root}, {"y", sum}});
  });
  const auto fix_at = [&](double each) {
    return kept_ops(check_parity(program, nullptr, testing::one_input({each, each, each})));
  };
  EXPECT_THAT(fix_at(4000), ElementsAre("square", "root"));
  EXPECT_THAT(fix_at(10000), ElementsAre("sum", "square", "root"));
}

}  // namespace
}  // namespace milrun::golden
