#include "golden/selfcheck/fuzz/fuzz.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "golden/sources/torch_module.h"
#include "runtime/ops/registry.h"
#include "tests/support/expect.h"
#include "tests/support/tamper.h"

namespace milrun::golden {
namespace {

using ::testing::HasSubstr;
using namespace milrun::testing;

std::vector<FuzzFailure> failures_of(const FuzzOptions& options) {
  std::vector<FuzzFailure> failures;
  fuzz(*libtorch().oracle(), options, [&](const FuzzFailure& failure) { failures.push_back(failure); });
  return failures;
}

std::vector<std::string> deterministic_op_names() {
  std::vector<std::string> names;
  for (const OpDef* def : deterministic_ops()) names.emplace_back(def->name);
  return names;
}

class EveryOp : public ::testing::TestWithParam<std::string> {};

TEST_P(EveryOp, MatchesLibtorchOnBothKernelSets) {
  for (const FuzzFailure& failure : failures_of({.only = {GetParam()}, .calls = 100}))
    ADD_FAILURE() << describe(failure);
}

// No rule's slack may be so wide that it hides a thousandth.
TEST_P(EveryOp, FailsWhenOneElementIsWrong) {
  const bool gives_small_integers = GetParam() == "quantize" || GetParam().starts_with("reduce_arg");
  const bool has_slack = find_op(GetParam())->nature == Nature::kArithmetic && !gives_small_integers;
  Tamper tamper(GetParam(), [=](double value) { return has_slack ? value * 1.001 : 1 - value; });
  EXPECT_EQ(failures_of({.only = {GetParam()}, .calls = 30, .tamper = &tamper}).size(), 1);
}

TEST_P(EveryOp, IsDrawnInEveryOpsetWithEveryParameterAndDType) {
  const OpDef& def = *find_op(GetParam());
  std::set<std::string> missing;
  const auto key = [](Opset opset, std::string_view name, DType dtype) { return str(opset, " ", name, " ", dtype); };
  for (const Opset opset : def.versions) {
    for (const Parameter& parameter : def.parameters) {
      if (!parameter.exists_in(opset)) continue;
      const Parameter* decider = &parameter;
      while (!decider->rule(opset).like.empty()) decider = def.find_parameter(decider->rule(opset).like, opset);
      for (const DType dtype : decider->rule(opset).dtypes.members()) missing.insert(key(opset, parameter.name, dtype));
    }
  }
  for (uint64_t seed = 0; seed < 2000 && !missing.empty(); ++seed) {
    const DrawnOp call = generate_call(def, seed);
    for (const Operation& op : call.function.body.operations) {
      if (op.type != def.name) continue;
      for (const Argument& argument : op.arguments) {
        missing.erase(key(op.opset, argument.name, call.function[argument.value].type.dtype));
      }
    }
  }
  EXPECT_THAT(missing, ::testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Fuzz, EveryOp, ::testing::ValuesIn(deterministic_op_names()),
                         [](const auto& instance) { return instance.param; });

TEST(Fuzz, LeavesOutOnlyWhatHasNoSingleResult) {
  std::vector<std::string_view> left_out;
  std::vector<std::string_view> unknown_to_oracle;
  for (const OpFamily& family : op_families()) {
    for (const OpDef& def : family.ops) {
      if (std::ranges::count(deterministic_ops(), &def) == 0) {
        left_out.push_back(def.name);
      } else if (!libtorch().oracle()->knows(def.name)) {
        unknown_to_oracle.push_back(def.name);
      }
    }
  }
  EXPECT_THAT(left_out, ::testing::UnorderedElementsAre("const", "custom_layer", "random_bernoulli",
                                                        "random_categorical", "random_normal", "random_uniform"));
  EXPECT_THAT(unknown_to_oracle, ::testing::UnorderedElementsAre("cond", "while_loop"));
}

TEST(Fuzz, ShrinksAFailureAndRepeatsItFromItsSeed) {
  Tamper tamper("add", [](double value) { return std::abs(value) == 5 ? 0 : value; });
  const std::vector<FuzzFailure> found =
      failures_of({.only = {"less", "add"}, .seed = 3, .calls = 2000, .tamper = &tamper});
  ASSERT_EQ(found.size(), 1);
  EXPECT_THAT(found[0].problem, HasSubstr("1 of 1 elements differ"));
  EXPECT_THAT(describe(found[0]), HasSubstr(str("milrun fuzz --only add --seed ", found[0].seed, " --calls 1")));

  const std::vector<FuzzFailure> again =
      failures_of({.only = {"add"}, .seed = found[0].seed, .calls = 1, .tamper = &tamper});
  ASSERT_EQ(again.size(), 1);
  EXPECT_EQ(describe(again[0]), describe(found[0]));
}

TEST(Fuzz, RefusesAnOpThatItCannotCheck) {
  EXPECT_THAT([] { failures_of({.only = {"random_normal"}}); }, Refuses("random_normal", "not a deterministic op"));
  EXPECT_THAT([] { failures_of({.only = {"convolve"}}); }, Refuses("convolve"));
}

}  // namespace
}  // namespace milrun::golden
