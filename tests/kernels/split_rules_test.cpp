#include "kernels/split_rules.h"
#include "tests/support/expect.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

std::vector<int64_t> sizes_at(int64_t length, const std::vector<int64_t>& indices) {
  return tensor_split_sizes_at(length, indices);
}

TEST(SplitRules, TensorSplitGivesTheFirstPiecesOneMore) {
  EXPECT_THAT(tensor_split_sizes(10, 4), ElementsAre(3, 3, 2, 2));
  EXPECT_THAT(tensor_split_sizes(5, 4), ElementsAre(2, 1, 1, 1));
  EXPECT_THAT(tensor_split_sizes(2, 3), ElementsAre(1, 1, 0));
  EXPECT_THAT([] { tensor_split_sizes(4, 0); }, Refuses("0 pieces"));
}

TEST(SplitRules, TensorSplitByIndicesWrapsAndClamps) {
  EXPECT_THAT(sizes_at(10, {2, -3}), ElementsAre(2, 5, 3));
  EXPECT_THAT(sizes_at(4, {-9, 1, 1, 7}), ElementsAre(0, 1, 0, 3, 0));
  EXPECT_THAT(sizes_at(4, {}), ElementsAre(4));
  EXPECT_THAT([] { sizes_at(10, {5, 2}); }, Refuses("must not decrease"));
  EXPECT_THAT([] { sizes_at(10, {-2, 5}); }, Refuses("5 cuts at 5, after a cut at 8"));
}

TEST(SplitRules, OnnxShortensOnlyTheLastPiece) {
  EXPECT_THAT(onnx_split_sizes(10, 4), ElementsAre(3, 3, 3, 1));
  EXPECT_THAT(onnx_split_sizes(9, 4), ElementsAre(3, 3, 3, 0));
  EXPECT_THAT(onnx_split_sizes(0, 2), ElementsAre(0, 0));
  EXPECT_THAT([] { onnx_split_sizes(5, 4); }, Refuses("length of 5", "4 pieces"));
  EXPECT_THAT([] { onnx_split_sizes(-1, 2); }, Refuses("length of -1"));
}

TEST(SplitRules, AgreeWhereThePiecesDivideTheLength) {
  for (int64_t pieces = 1; pieces < 6; ++pieces) {
    EXPECT_EQ(tensor_split_sizes(60, pieces), onnx_split_sizes(60, pieces));
  }
}

}  // namespace
}  // namespace milrun::testing
