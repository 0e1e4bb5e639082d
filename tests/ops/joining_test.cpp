#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Concat, JoinsOrInterleaves) {
  const OneOp concat = op("concat", {{"values", iota({2, 2})}, {"values", f32({2, 2}, {4, 5, 6, 7})}, {"axis", -1}});
  EXPECT_THAT(concat, Gives(f32({2, 4}, {0, 1, 4, 5, 2, 3, 6, 7})));
  EXPECT_THAT(concat.with({{"interleave", true}}), Gives(f32({2, 4}, {0, 4, 1, 5, 2, 6, 3, 7})));
  EXPECT_THAT(concat.with({{"interleave", true}, {"axis", 0}}), Gives(f32({4, 2}, {0, 1, 4, 5, 2, 3, 6, 7})));
  EXPECT_THAT(concat.with({{"values", 3}, {"values", 4}}), Gives(i32({3, 4})));
  EXPECT_THAT(concat.with({{"values", iota({2, 0})}, {"values", iota({2, 1})}}), Gives(iota({2, 1})));
}

TEST(Concat, DoesNotWalkTheRowsOfEmptyTensors) {
  const Tensor empty(kFp32, {int64_t{1} << 50, 0});
  EXPECT_THAT(op("concat", {{"values", empty}, {"values", empty}, {"axis", 1}}), Gives(empty));
}

TEST(Concat, RefusesValuesThatDoNotMatch) {
  const auto with = [](const Tensor& other) {
    return op("concat", {{"values", iota({2, 2})}, {"values", other}, {"axis", 0}});
  };
  EXPECT_THAT(with(iota({2, 3})), Refuses("values[1] has shape [2, 3]"));
  EXPECT_THAT(with(iota({2})), Refuses("values[1] has shape [2]"));
  EXPECT_THAT(with(iota({2, 2}, kInt32)), Refuses("values[1] is int32", "values[0] is fp32"));
  EXPECT_THAT(with(iota({1, 2})).with({{"interleave", true}}), Refuses("values[1] has shape [1, 2]"));
}

TEST(Stack, CountsItsAxisInTheResult) {
  const OneOp stack = op("stack", {{"values", f32({1, 2})}, {"values", f32({3, 4})}, {"axis", -1}});
  EXPECT_THAT(stack, Gives(f32({2, 2}, {1, 3, 2, 4})));
  EXPECT_THAT(stack.with({{"axis", 0}}), Gives(f32({2, 2}, {1, 2, 3, 4})));
  EXPECT_THAT(stack.with({{"axis", 2}}), Refuses("axis 2"));
}

TEST(Split, NeedsSizesForUnevenPieces) {
  const OneOp split = op("split", {{"x", iota({2, 3})}, {"axis", 1}, {"num_splits", 3}});
  EXPECT_THAT(split, GivesAll({f32({2, 1}, {0, 3}), f32({2, 1}, {1, 4}), f32({2, 1}, {2, 5})}));
  EXPECT_THAT(split.with({{"split_sizes", i32({2, 0, 1})}}),
              GivesAll({f32({2, 2}, {0, 1, 3, 4}), iota({2, 0}), f32({2, 1}, {2, 5})}));
  EXPECT_THAT(split.with({{"num_splits", 2}}), Refuses("does not divide", "split_sizes"));
  EXPECT_THAT(split.with({{"num_splits", 0}}), Refuses("0 pieces"));
  EXPECT_THAT(split.with({{"split_sizes", i32({2, 2})}}), Refuses("add up to 4"));
  EXPECT_THAT(split.with({{"split_sizes", i32({4, -1})}}), Refuses("negative"));
}

TEST(Tile, RepeatsWholeAxes) {
  const OneOp tile = op("tile", {{"x", iota({2, 2})}, {"reps", i32({2, 2})}});
  EXPECT_THAT(tile, Gives(f32({4, 4}, {0, 1, 0, 1, 2, 3, 2, 3, 0, 1, 0, 1, 2, 3, 2, 3})));
  EXPECT_THAT(tile.with({{"reps", i32({0, 1})}}), Gives(iota({0, 2})));
  EXPECT_THAT(tile.with({{"reps", i32({-1, 1})}}), Refuses("negative"));
  EXPECT_THAT(tile.with({{"reps", i32({INT32_MAX, INT32_MAX})}}), Refuses("limit"));
  EXPECT_THAT(tile.with({{"reps", i32({2})}}), Refuses("reps has 1 entries"));
}

TEST(Pad, PairsCoverTheLastAxesInOrder) {
  const OneOp pad = op("pad", {{"x", f32({1, 1, 2}, {1, 2})}, {"pad", i32({1, 0, 0, 1})}, {"constant_val", -kInf}});
  EXPECT_THAT(pad, Gives(f32({1, 2, 3}, {-kInf, -kInf, -kInf, 1, 2, -kInf})));
  EXPECT_THAT(pad.with({{"x", iota({0, 0})}}), Gives(f32({1, 1}, {-kInf})));
  EXPECT_THAT(pad.with({{"pad", i32({1, 0, 1})}}), Refuses("3 entries"));
  EXPECT_THAT(pad.with({{"pad", i32({-1, 0})}}), Refuses("negative"));
}

TEST(Pad, ReflectionLeavesOutTheEdge) {
  const OneOp reflect = op("pad", {{"x", iota({3})}, {"pad", i32({2, 1})}, {"mode", "reflect"}});
  const OneOp replicate = reflect.with({{"mode", "replicate"}});
  EXPECT_THAT(reflect, Gives(f32({2, 1, 0, 1, 2, 1})));
  EXPECT_THAT(replicate, Gives(f32({0, 0, 0, 1, 2, 2})));
  EXPECT_THAT(reflect.with({{"pad", i32({3, 0})}}), Refuses("too few to reflect 3"));
  EXPECT_THAT(replicate.with({{"x", f32({})}}), Refuses("too few to replicate"));
  EXPECT_EQ(reflect.warning(), "");
  EXPECT_THAT(replicate.with({{"pad", i32({4, 0})}}).warning(), HasSubstr("more than the 3"));
  EXPECT_THAT(reflect.with({{"x", iota({2, 2, 2})}, {"pad", i32({1, 0, 1, 0, 0, 1})}}).warning(), HasSubstr("axis 0"));
}

}  // namespace
}  // namespace milrun::testing
