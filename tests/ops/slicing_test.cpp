#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

OneOp slice(double begin, double end, double stride) {
  return op("slice_by_index",
            {{"x", iota({5})}, {"begin", i32({begin})}, {"end", i32({end})}, {"stride", i32({stride})}});
}

TEST(SliceByIndex, BoundsWrapAndClampAsInPython) {
  EXPECT_THAT(slice(-4, 99, 2), Gives(f32({1, 3})));
  EXPECT_THAT(slice(99, -99, -2), Gives(f32({4, 2, 0})));
  EXPECT_THAT(slice(3, 0, -1), Gives(f32({3, 2, 1})));
  EXPECT_THAT(slice(3, 1, 1), Gives(f32({})));
  EXPECT_THAT(slice(-99, -99, -1), Gives(f32({})));
  EXPECT_THAT(slice(INT32_MAX, INT32_MIN, INT32_MIN), Gives(f32({4})));
  EXPECT_THAT(slice(0, 5, 0), Refuses("stride is 0"));
  EXPECT_THAT(slice(0, 5, 1).with({{"end", i32({1, 1})}}), Refuses("end has 2 entries"));
}

TEST(SliceByIndex, AMaskedBoundFollowsTheSignOfTheStride) {
  EXPECT_THAT(slice(3, 2, 1).with({{"begin_mask", bools({1})}}), Gives(f32({0, 1})));
  EXPECT_THAT(slice(3, 2, -1).with({{"begin_mask", bools({1})}}), Gives(f32({4, 3})));
  EXPECT_THAT(slice(1, 2, -1).with({{"end_mask", bools({1})}}), Gives(f32({1, 0})));
}

TEST(SliceByIndex, SqueezeTakesOneElement) {
  const Arg squeeze{"squeeze_mask", bools({1})};
  EXPECT_THAT(slice(-1, 0, 1).with({squeeze}), Gives(f32({}, {4})));
  EXPECT_THAT(slice(3, 0, -1).with({squeeze, {"begin_mask", bools({1})}}), Gives(f32({}, {0})));
  EXPECT_THAT(slice(5, 6, 1).with({squeeze}), Refuses("index 5 is outside axis 0"));
}

TEST(SliceBySize, MinusOneRunsToTheEnd) {
  const OneOp block = op("slice_by_size", {{"x", iota({3, 3})}, {"begin", i32({-2, 1})}, {"size", i32({-1, 1})}});
  EXPECT_THAT(block, Gives(f32({2, 1}, {4, 7})));
  EXPECT_THAT(block.with({{"size", i32({0, 2})}}), Gives(iota({0, 2})));
  EXPECT_THAT(block.with({{"size", i32({1, 3})}}), Refuses("do not fit axis 1"));
  EXPECT_THAT(block.with({{"begin", i32({-4, 0})}}), Refuses("do not fit axis 0"));
}

TEST(SliceUpdate, ReplacesWhatTheSliceWouldRead) {
  const OneOp update = op("slice_update", {{"x", iota({2, 3})},
                                           {"update", f32({8, 9})},
                                           {"begin", i32({1, 2})},
                                           {"end", i32({0, 0})},
                                           {"stride", i32({1, -2})},
                                           {"end_mask", bools({0, 1})},
                                           {"squeeze_mask", bools({1, 0})}});
  EXPECT_THAT(update, Gives(f32({2, 3}, {0, 1, 2, 9, 4, 8})));
  EXPECT_THAT(update.with({{"update", f32({8})}}), Refuses("update has shape [1]", "slice has [2]"));
}

TEST(SlidingWindows, AddAnAxisAfterTheirOwn) {
  const OneOp windows = op("sliding_windows", {{"x", iota({5, 2})}, {"axis", 0}, {"size", 2}, {"stride", 2}});
  EXPECT_THAT(windows, Gives(iota({2, 2, 2})));
  EXPECT_THAT(windows.with({{"x", iota({3})}, {"stride", 1}}), Gives(f32({2, 2}, {0, 1, 1, 2})));
  EXPECT_THAT(windows.with({{"size", 6}}), Refuses("size is 6"));
  EXPECT_THAT(windows.with({{"stride", 0}}), Refuses("positive"));
}

TEST(Reverse, DefaultsToEveryAxis) {
  EXPECT_THAT(op("reverse", {{"x", iota({2, 2})}}), Gives(f32({2, 2}, {3, 2, 1, 0})));
  EXPECT_THAT(op("reverse", {{"x", iota({2, 2})}, {"axes", i32({-1})}}), Gives(f32({2, 2}, {1, 0, 3, 2})));
  EXPECT_THAT(op("reverse", {{"x", iota({0, 2})}}), Gives(iota({0, 2})));
}

TEST(ReverseSequence, LeavesWhatLiesPastEachLength) {
  const OneOp reverse = op("reverse_sequence", {{"x", iota({2, 3})}, {"lengths", i32({2, 3})}, {"seq_axis", -1}});
  EXPECT_THAT(reverse, Gives(f32({2, 3}, {1, 0, 2, 5, 4, 3})));
  EXPECT_THAT(reverse.with({{"lengths", i32({2, 4})}}), Refuses("lengths holds 4"));
  EXPECT_THAT(reverse.with({{"lengths", i32({2})}}), Refuses("each of the 2 sequences"));
  EXPECT_THAT(reverse.with({{"seq_axis", 0}}), Refuses("both 0"));
}

TEST(BandPart, DropsInfinitiesToTrueZeros) {
  const OneOp band = op("band_part", {{"x", Tensor::full(kFp32, {2, 3}, kInf)}, {"lower", 0}});
  EXPECT_THAT(band, Gives(f32({2, 3}, {kInf, kInf, kInf, 0, kInf, kInf})));
  EXPECT_THAT(band.with({{"upper", 1}}), Gives(f32({2, 3}, {kInf, kInf, 0, 0, kInf, kInf})));
  EXPECT_THAT(band.with({{"x", f32({1})}}), Refuses("rank 2"));
}

}  // namespace
}  // namespace milrun::testing
