#include "golden/locate/shape_hints.h"

#include <gmock/gmock.h>

#include "golden/report/rules.h"

namespace milrun::golden {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string describe_alignment(const Tensor& actual, const Tensor& expected) {
  const std::optional<Finding> found = align(actual, expected);
  return found ? sentence(*found) : "";
}

std::string describe_split_rules(const std::vector<Shape>& pieces, const std::vector<Shape>& expected) {
  const std::optional<Finding> found = compare_split_rules(pieces, expected);
  return found ? sentence(*found) : "";
}

Tensor vector_of(const std::vector<double>& values) { return Tensor::of(kFp32, {std::ssize(values)}, values); }

TEST(Alignment, NamesTheExtraOrMissingElement) {
  EXPECT_THAT(describe_alignment(vector_of({0, 50, 99.9, 100}), vector_of({0, 50, 100})),
              StartsWith("element 2 (99.9"));
  EXPECT_THAT(describe_alignment(vector_of({7, 1, 2}), vector_of({1, 2})), StartsWith("element 0 (7) is extra"));
  EXPECT_THAT(describe_alignment(vector_of({1, 2}), vector_of({1, 2, 3})),
              StartsWith("the source's element 2 (3) is missing"));
}

TEST(Alignment, WorksAlongAnyAxis) {
  EXPECT_THAT(
      describe_alignment(Tensor::of(kFp32, {2, 4}, {1, 8, 9, 2, 3, 8, 9, 4}), Tensor::of(kFp32, {2, 2}, {1, 2, 3, 4})),
      StartsWith("slices 1 to 2 along axis 1 are extra"));
}

TEST(Alignment, SaysNothingOfTensorsThatDoNotLineUp) {
  EXPECT_EQ(describe_alignment(vector_of({5, 6, 7}), vector_of({1, 2})), "");
  EXPECT_EQ(describe_alignment(Tensor::zeros(kFp32, {2, 3}), Tensor::zeros(kFp32, {3, 2})), "");
}

TEST(SplitRuleHint, NamesBothRulesEitherWayRound) {
  const std::vector<Shape> onnx{{2, 3}, {2, 3}, {2, 3}, {2, 1}};
  const std::vector<Shape> torch{{2, 3}, {2, 3}, {2, 2}, {2, 2}};
  EXPECT_THAT(describe_split_rules(onnx, torch),
              AllOf(HasSubstr("3,3,3,1, follow ONNX Split-18"), HasSubstr("3,3,2,2, follow tensor_split")));
  EXPECT_THAT(describe_split_rules(torch, onnx),
              StartsWith("the model's pieces, of sizes 3,3,2,2, follow tensor_split"));
  EXPECT_EQ(describe_split_rules({{1}, {9}}, {{5}, {5}}), "");
}

}  // namespace
}  // namespace milrun::golden
