#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Gather, NegativeIndicesWrapOnlyBeforeIos17) {
  const std::vector<Arg> arguments{{"x", f32({10, 20, 30})}, {"indices", i32({-1, 1})}};
  EXPECT_THAT(op("gather", arguments, kIos16), Gives(f32({30, 20})));
  EXPECT_EQ(op("gather", arguments, kIos16).warning(), "");
  EXPECT_THAT(op("gather", arguments, kIos17), Gives(f32({10, 20})));
  EXPECT_THAT(op("gather", arguments, kIos17).warning(), HasSubstr("index -1 at [0] is outside an axis of size 3"));
}

TEST(Gather, ClampsOrRefusesAnIndexOutOfRange) {
  for (const char* name : {"gather", "gather_along_axis"}) {
    const OneOp gather = op(name, {{"x", f32({10, 20, 30})}, {"indices", i32({INT32_MAX, INT32_MIN})}});
    EXPECT_THAT(gather, Gives(f32({30, 10})));
    EXPECT_THAT(gather.with({{"validate_indices", true}}), Refuses("index 2147483647"));
    EXPECT_THAT(gather.with({{"x", f32({})}}), Refuses("empty"));
    EXPECT_THAT(gather.with({{"x", f32({})}, {"indices", i32({})}}), Gives(f32({})));
  }
}

TEST(Gather, PutsTheShapeOfTheIndicesInPlaceOfTheAxis) {
  const OneOp gather = op("gather", {{"x", iota({2, 3})}, {"indices", i32({2, 1}, {2, 0})}, {"axis", -1}});
  EXPECT_THAT(gather, Gives(f32({2, 2, 1}, {2, 0, 5, 3})));
  EXPECT_THAT(gather.with({{"indices", Tensor::scalar(kUint16, 1)}}), Gives(f32({1, 4})));
  EXPECT_THAT(gather.with({{"batch_dims", 1}}), Gives(f32({2, 1}, {2, 3})));
  EXPECT_THAT(gather.with({{"batch_dims", 2}}), Refuses("batch_dims is 2"));
  EXPECT_THAT(gather.with({{"batch_dims", 1}, {"indices", i32({0})}}), Refuses("first 1 axes"));
}

TEST(GatherAlongAxis, PicksWithinEachLine) {
  const OneOp gather = op("gather_along_axis", {{"x", iota({2, 3})}, {"indices", i32({1, 3}, {1, 0, 1})}});
  EXPECT_THAT(gather, Gives(f32({1, 3}, {3, 1, 5})));
  EXPECT_THAT(gather.with({{"axis", 1}}), Refuses("only along axis 1"));
}

TEST(GatherNd, ReadsRowsOfIndices) {
  const OneOp gather = op("gather_nd", {{"x", iota({2, 3})}, {"indices", i32({2, 1}, {1, 0})}});
  EXPECT_THAT(gather, Gives(f32({2, 3}, {3, 4, 5, 0, 1, 2})));
  EXPECT_THAT(gather.with({{"batch_dims", 1}}), Gives(f32({1, 3})));
  EXPECT_THAT(gather.with({{"indices", i32({0, 7})}}), Gives(f32({}, {2})));
  EXPECT_THAT(gather.with({{"indices", i32({1, 0}, {})}}), Gives(iota({1, 2, 3})));
  EXPECT_THAT(gather.with({{"indices", i32({0, 0, 0})}}), Refuses("3 entries"));
  EXPECT_THAT(gather.with({{"indices", 0}}), Refuses("rank 1"));
}

// The three scatters agree on a vector.
class Scatters : public ::testing::TestWithParam<const char*> {
 protected:
  static OneOp scatter(const std::vector<double>& indices, Opset opset = kIos18) {
    const Shape shape = std::string_view(GetParam()) == "scatter_nd" ? Shape{3, 1} : Shape{3};
    return op(GetParam(), {{"data", f32({8, 8, 8})}, {"indices", i32(shape, indices)}, {"updates", f32({2, 4, 16})}},
              opset);
  }
};
INSTANTIATE_TEST_SUITE_P(Each, Scatters, ::testing::Values("scatter", "scatter_along_axis", "scatter_nd"));

TEST_P(Scatters, AddByDefaultAndApplyDuplicatesInOrder) {
  const auto in_mode = [](const char* mode) { return scatter({0, 0, 2}).with({{"mode", mode}}); };
  EXPECT_THAT(scatter({0, 0, 2}), Gives(f32({14, 8, 24})));
  EXPECT_THAT(in_mode("update"), Gives(f32({4, 8, 16})));
  EXPECT_THAT(in_mode("sub"), Gives(f32({2, 8, -8})));
  EXPECT_THAT(in_mode("mul"), Gives(f32({64, 8, 128})));
  EXPECT_THAT(in_mode("div"), Gives(f32({1, 8, 0.5})));
  EXPECT_THAT(in_mode("max"), Gives(f32({8, 8, 16})));
  EXPECT_THAT(in_mode("min"), Gives(f32({2, 8, 8})));
  EXPECT_THAT(in_mode("max").with({{"updates", f32({kNan, 9, kInf})}}), Gives(f32({kNan, 8, kInf})));
  EXPECT_THAT(in_mode("mean"), Refuses("mode is 'mean'"));
}

TEST_P(Scatters, WarnOnlyOfDuplicatesThatDisagree) {
  const OneOp update = scatter({0, 0, 2}).with({{"mode", "update"}});
  EXPECT_THAT(update.warning(), HasSubstr("different values to [0]"));
  EXPECT_EQ(update.with({{"updates", f32({1, 1, 2})}}).warning(), "");
  EXPECT_EQ(scatter({0, 0, 2}).warning(), "");
}

TEST_P(Scatters, DropOrRefuseAnIndexOutOfRange) {
  EXPECT_THAT(scatter({-1, 3, 1}), Gives(f32({8, 24, 8})));
  EXPECT_THAT(scatter({-1, 3, 1}).warning(), HasSubstr("dropped"));
  EXPECT_THAT(scatter({-1, 3, 1}).with({{"validate_indices", true}}), Refuses("index -1"));
  EXPECT_THAT(scatter({-1, -4, 1}, kIos16), Gives(f32({8, 24, 10})));
  EXPECT_THAT(scatter({-1, 0, 1}, kIos16).warning(), HasSubstr("counted from the end"));
  EXPECT_THAT(scatter({0, 1, 2}).with({{"data", f32({})}}), Gives(f32({})));
  EXPECT_THAT(scatter({0, 1, 2}).with({{"updates", f32({1})}}), Refuses("updates has shape [1]", "[3]"));
}

TEST_P(Scatters, KeepIntegersWholeAtEveryStep) {
  const OneOp divide =
      scatter({0, 1, 2}).with({{"data", i32({-7, 5, INT32_MIN})}, {"updates", i32({2, 0, -1})}, {"mode", "div"}});
  EXPECT_THAT(divide, Gives(i32({-3, 0, INT32_MIN})));
  EXPECT_THAT(divide.warning(), HasSubstr("divided by 0"));
  const Tensor largest = Tensor::full(kInt32, {3}, INT32_MAX);
  EXPECT_THAT(scatter({0, 0, 1}).with({{"data", largest}, {"updates", largest}, {"mode", "mul"}}),
              Gives(i32({INT32_MAX, 1, INT32_MAX})));
}

TEST(Scatter, WritesSlicesAcrossAnAxis) {
  EXPECT_THAT(op("scatter", {{"data", iota({2, 3})},
                             {"indices", i32({2})},
                             {"updates", f32({2, 1}, {8, 9})},
                             {"axis", 1},
                             {"mode", "update"}}),
              Gives(f32({2, 3}, {0, 1, 8, 3, 4, 9})));
}

TEST(OneHot, LeavesTheVectorOfABadIndexOff) {
  const OneOp one_hot = op("one_hot", {{"indices", i32({1, -1, 0})}, {"one_hot_vector_size", 2}});
  EXPECT_THAT(one_hot, Gives(i32({3, 2}, {0, 1, 0, 0, 1, 0})));
  EXPECT_THAT(one_hot.with({{"axis", 0}, {"on_value", 5.0}, {"off_value", 2.0}}),
              Gives(f32({2, 3}, {2, 2, 5, 5, 2, 2})));
  EXPECT_THAT(one_hot.warning(), HasSubstr("index -1"));
  EXPECT_EQ(one_hot.with({{"indices", 1}}).warning(), "");
  EXPECT_THAT(one_hot.with({{"one_hot_vector_size", -1}}), Refuses("negative"));
}

TEST(NonZero, CountsNanButNotNegativeZero) {
  EXPECT_THAT(op("non_zero", {{"x", f32({2, 2}, {-0.0, kNan, 3, 0})}}), Gives(i32({2, 2}, {0, 1, 1, 0})));
  EXPECT_THAT(op("non_zero", {{"x", bools({0})}}), Gives(i32({0, 1}, {})));
  EXPECT_THAT(op("non_zero", {{"x", 3}}), Gives(i32({1, 0}, {})));
}

}  // namespace
}  // namespace milrun::testing
