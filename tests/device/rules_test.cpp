#include <gmock/gmock.h>

#include "golden/lint/device_rules.h"
#include "golden/lint/model_check.h"
#include "golden/report/check_report.h"
#include "runtime/io/files.h"
#include "runtime/io/model.h"
#include "tests/io/support.h"
#include "tests/support/files.h"
#include "tests/support/sources.h"

namespace milrun::golden {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using testing::HasRule;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using testing::Says;

class EachDeviceRule : public ::testing::TestWithParam<int> {
 protected:
  const DeviceRule& rule_ = device_rules()[GetParam()];
};
INSTANTIATE_TEST_SUITE_P(Declared, EachDeviceRule, ::testing::Range(0, static_cast<int>(device_rules().size())),
                         [](const auto& each) { return std::string(device_rules()[each.param].name); });

TEST_P(EachDeviceRule, FiresOnItsExampleAlone) {
  const std::vector<Finding> findings = device_findings(rule_.example(/*breaks=*/true));
  ASSERT_THAT(findings, ElementsAre(HasRule(rule_.rule)));
  EXPECT_EQ(severity_of(findings[0]), rule_.grade == Grade::kC ? "warning" : "refused");
  EXPECT_EQ(findings[0].op, rule_.of_op != nullptr ? "y" : "");
  EXPECT_THAT(findings[0], Says(rule_.grade == Grade::kC ? "may refuse" : "refuses"));
}

TEST_P(EachDeviceRule, SparesItsNeighbour) { EXPECT_THAT(device_findings(rule_.example(/*breaks=*/false)), IsEmpty()); }

std::vector<Finding> findings_of_pad(std::string_view amounts, std::string_view mode) {
  return device_findings(
      example_program(kIos17, str("(tensor<fp32, [3, 3, 3]> x) { tensor<fp32, ?> y = pad(x = x, mode = string(\"", mode,
                                  "\"), pad = tensor<int32, [6]>([", amounts, "])); } -> (y)")));
}

TEST(DeviceRules, EachModeOfPaddingHasItsOwnLimits) {
  EXPECT_THAT(findings_of_pad("0, 0, 2, 2, 2, 2", "reflect"), IsEmpty());
  EXPECT_THAT(findings_of_pad("0, 0, 3, 3, 3, 3", "replicate"), IsEmpty());
  EXPECT_THAT(findings_of_pad("9, 9, 9, 9, 9, 9", "constant"), IsEmpty());
  EXPECT_THAT(findings_of_pad("0, 0, 0, 4, 0, 0", "replicate"), ElementsAre(HasRule(Rule::kPadTooWide)));
  EXPECT_THAT(findings_of_pad("1, 0, 0, 0, 0, 0", "replicate"), ElementsAre(Says("on axis -3")));
}

TEST(DeviceRules, OnlyTheProductOfAVectorThatApplesTestsRunIsSpared) {
  const auto findings = [](DType dtype, std::string_view y_shape) {
    return device_findings(
        example_program(kIos17, str("(tensor<", dtype, ", [2]> v, tensor<", dtype, ", ", y_shape, "> m) { tensor<",
                                    dtype, ", ?> y = matmul(x = v, y = m); } -> (y)")));
  };
  EXPECT_THAT(findings(kInt32, "[2, 3]"), IsEmpty());
  EXPECT_THAT(findings(kFp32, "[2, 3]"), ElementsAre(Says("a vector as its x")));
  EXPECT_THAT(findings(kInt32, "[1, 2, 3]"), ElementsAre(Says("a vector as its x")));
}

TEST(DeviceRules, OnlyADescriptionCanLackAShape) {
  Program program = example_program(kIos17, "(tensor<fp32, [?]> x) { tensor<fp32, [?]> y = relu(x = x); } -> (y)");
  EXPECT_THAT(device_findings(program), IsEmpty()) << "a bare text has none";
  program.specification_version = specification_version(kIos17);
  EXPECT_THAT(device_findings(program), ElementsAre(HasRule(Rule::kInputWithoutShape)));
}

TEST(DeviceRules, AStateThatIsOnlyWrittenIsUnreadUnlessAnotherFunctionReadsIt) {
  Program program = example_program(kIos18, R"((tensor<fp16, [32]> x, state<tensor<fp16, [32]>> cache) {
    write_state(input = cache, data = x);
    tensor<fp16, [32]> y = relu(x = x);
  } -> (y))");
  EXPECT_THAT(device_findings(program), ElementsAre(HasRule(Rule::kUnreadState)));
  program.functions.push_back(device_rule(Rule::kUnreadState)->example(/*breaks=*/false).functions[0]);
  program.functions[1].name = "decode";
  EXPECT_THAT(device_findings(program), IsEmpty());
}

TEST(DeviceRules, AListedShapeMustSuitAStaticProgram) {
  Program program = example_program(kIos17, "(tensor<fp32, [2]> x) { tensor<fp32, [2]> y = relu(x = x); } -> (y)");
  program.functions[0].interface.inputs[0].enumerated_shapes = {{2}, {3}};
  EXPECT_THAT(device_findings(program), ElementsAre(Says("'x' is [3]: the program was converted for fp32[2] only")));
}

TEST(DeviceRules, TheRulesOfAProgramsInputsApplyToEachStageAndNotToTheWhole) {
  const Program mixed = device_rule(Rule::kMixedFlexibility)->example(/*breaks=*/true);
  Program pipeline = mixed;
  pipeline.stages = {device_rule(Rule::kMixedFlexibility)->example(/*breaks=*/false)};
  EXPECT_THAT(device_findings(pipeline), IsEmpty());
  pipeline.stages.push_back(mixed);
  EXPECT_THAT(device_findings(pipeline), ElementsAre(Says("in stage 1, input 'x' has enumerated shapes")));
}

TEST(DeviceRules, ThePipelinesThatCoremltoolsMakesAreNotRefused) {
  for (const char* name : {"pipeline.mlpackage", "image_pipeline.mlpackage"})
    EXPECT_THAT(device_findings(*load_model(testing::fixture(name))), IsEmpty()) << name;
}

TEST(DeviceRules, AnImageBetweenStagesKeepsItsColourSpace) {
  Program pipeline = *load_model(testing::fixture("image_pipeline.mlpackage"));
  pipeline.stages[0].declaration->interface.outputs[0].color_space = ColorSpace::kRgb;
  EXPECT_THAT(device_findings(pipeline), ElementsAre(Says("in BGR, but is given an image [1, 3, 2, 3] in RGB")));
}

TEST(OldestSystems, FollowTheNewerOfVersionAndOpset) {
  Program program = example_program(kIos17, "(tensor<fp32, [2]> x) { tensor<fp32, [2]> y = relu(x = x); } -> (y)");
  const auto needs_at = [&](int version) {
    program.specification_version = version;
    return needs_text(check_model(program));
  };
  EXPECT_THAT(needs_at(6), HasSubstr("iOS 17 or macOS 14"));
  EXPECT_THAT(needs_at(9), HasSubstr("iOS 18 or macOS 15"));
  EXPECT_THAT(needs_at(11), HasSubstr("version 11, which is newer"));
}

TEST(DeviceRules, ApplyInsideBranchesAndToEveryFunction) {
  Program program = example_program(kIos18, R"((tensor<fp32, [2]> x, tensor<bool, [1]> flags) {
    bool flag = squeeze(x = flags);
    fp32 y = cond(pred = flag)
      () { fp32 dot = matmul(x = x, y = x); } -> (dot),
      () { fp32 sum = reduce_sum(x = x); } -> (sum);
  } -> (y))");
  program.functions[0].name = "other";
  program.functions.push_back(device_rule(Rule::kRank1Matmul)->example(/*breaks=*/false).functions[0]);
  const ModelCheck check = check_model(program, "main");
  ASSERT_THAT(check.findings, ElementsAre(Says("in function other, this matmul has a vector")));
  EXPECT_EQ(check.findings[0].op, "dot");
}

TEST(DeviceRules, AVerdictFailsWhatIsRefusedAndNothingLess) {
  const auto audit = [](Rule rule, bool breaks, std::vector<Rule> ignored = {}) {
    ParityOptions options;
    options.judge.criteria = {.ignored = std::move(ignored), .strict = true};
    return check_parity(std::make_shared<const Program>(device_rule(rule)->example(breaks)), nullptr, {}, options);
  };
  const Report report = audit(Rule::kPadOnLeadingAxis, true);
  EXPECT_EQ(report.kind, Kind::kRefused);
  EXPECT_EQ(report.summary.rule, Rule::kPadOnLeadingAxis);
  const Report accepted = audit(Rule::kPadOnLeadingAxis, true, {Rule::kPadOnLeadingAxis});
  EXPECT_EQ(accepted.verdict, Verdict::kPass);
  EXPECT_THAT(accepted.warnings, ElementsAre(HasRule(Rule::kPadOnLeadingAxis)));
  EXPECT_EQ(audit(Rule::kPadOnLeadingAxis, false).verdict, Verdict::kPass);
  EXPECT_THAT(audit(Rule::kEmptyConcatOperand, true).warnings, Not(Contains(HasRule(Rule::kEmptyConcatOperand))));
}

}  // namespace
}  // namespace milrun::golden
