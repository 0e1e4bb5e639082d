#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Reshape, ZeroCopiesASizeFromTheRightSinceIos17) {
  const std::vector<Arg> arguments{{"x", iota({2, 5})}, {"shape", i32({1, 0, -1, 0})}};
  EXPECT_THAT(op("reshape", arguments, kIos17), Gives(iota({1, 1, 2, 5})));
  EXPECT_THAT(op("reshape", arguments, kIos16), Refuses("before iOS17"));
  EXPECT_THAT(op("reshape", {{"x", iota({2, 3, 2})}, {"shape", i32({0, -1, 1})}}, kIos15), Gives(iota({2, 6, 1})));
}

TEST(Reshape, TakesEmptyAndRankZeroTensors) {
  EXPECT_THAT(op("reshape", {{"x", f32({0})}, {"shape", i32({})}}), Gives(iota({})));
  const OneOp empty = op("reshape", {{"x", iota({0, 2})}, {"shape", i32({-1, 4})}});
  EXPECT_THAT(empty, Gives(iota({0, 4})));
  EXPECT_EQ(empty.warning(), "");
  EXPECT_THAT(empty.with({{"shape", i32({0})}}), Gives(iota({0})));
  EXPECT_THAT(empty.with({{"shape", i32({0})}}).warning(), HasSubstr("taken as a size"));
  EXPECT_THAT(empty.with({{"shape", i32({0, -1})}}), Refuses("no single size"));
}

TEST(Reshape, RefusesAnotherCount) {
  const auto to = [](const Tensor& shape) { return op("reshape", {{"x", iota({6})}, {"shape", shape}}); };
  EXPECT_THAT(to(i32({4, 2})), Refuses("x has 6 elements", "[4, 2] has 8"));
  EXPECT_THAT(to(i32({4, -1})), Refuses("no single size"));
  EXPECT_THAT(to(i32({-1, -1})), Refuses("one -1"));
  EXPECT_THAT(to(i32({-2, -3})), Refuses("negative"));
  EXPECT_THAT(to(i32({1 << 30, 1 << 30, 16, -1})), Refuses("limit"));
}

TEST(ReshapeLike, JoinsSlicesOfShapes) {
  const OneOp like = op("reshape_like", {{"x", iota({12})},
                                         {"ref_tensors", iota({2, 3, 4})},
                                         {"ref_tensors", iota({5, 1, 2})},
                                         {"begins", 0},
                                         {"begins", -2},
                                         {"ends", 2},
                                         {"ends", 0},
                                         {"end_masks", false},
                                         {"end_masks", true}});
  EXPECT_THAT(like, Gives(iota({2, 3, 1, 2})));
  EXPECT_THAT(like.with({{"ends", 2}}), Refuses("ends must hold one scalar for each of the 2"));
}

TEST(Views, AddAndDropAxes) {
  EXPECT_THAT(op("expand_dims", {{"x", iota({2, 3})}, {"axes", i32({-1, 1})}}), Gives(iota({2, 1, 3, 1})));
  EXPECT_THAT(op("expand_dims", {{"x", iota({2})}, {"axes", i32({0, -3})}}), Refuses("axis 0 twice"));
  EXPECT_THAT(op("squeeze", {{"x", iota({1, 2, 1})}}), Gives(iota({2})));
  EXPECT_THAT(op("squeeze", {{"x", iota({1, 2, 1})}, {"axes", i32({1, -1})}}), Gives(iota({1, 2})));
  EXPECT_THAT(op("flatten2d", {{"x", iota({2, 3, 2})}, {"axis", -1}}), Gives(iota({6, 2})));
  EXPECT_THAT(op("flatten2d", {{"x", iota({3})}}), Gives(iota({3, 1})));
  EXPECT_THAT(op("identity", {{"x", bools({1, 0})}}), Gives(bools({1, 0})));
}

TEST(Transpose, PermutesAnyDtype) {
  const OneOp transpose = op("transpose", {{"x", iota({2, 3}, kInt8)}, {"perm", i32({-1, 0})}});
  EXPECT_THAT(transpose, Gives(Tensor::of(kInt8, {3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_THAT(transpose.with({{"x", iota({0, 3})}}), Gives(iota({3, 0})));
  EXPECT_THAT(transpose.with({{"x", 7}, {"perm", i32({})}}), Gives(i32({}, {7})));
  EXPECT_THAT(transpose.with({{"perm", i32({1, 1})}}), Refuses("axis 1 twice"));
  EXPECT_THAT(transpose.with({{"perm", i32({0})}}), Refuses("perm lists 1 axes"));
}

TEST(Shuffles, DifferInWhereTheChannelHoldsTheBlockOffset) {
  const Tensor channels = iota({1, 8, 1, 1});
  const Tensor slow = f32({1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7});
  const Tensor fast = iota({1, 2, 2, 2});
  EXPECT_THAT(op("depth_to_space", {{"x", channels}, {"block_size", 2}}), Gives(slow));
  EXPECT_THAT(op("space_to_depth", {{"x", slow}, {"block_size", 2}}), Gives(channels));
  EXPECT_THAT(op("pixel_shuffle", {{"x", channels}, {"upscale_factor", 2}}), Gives(fast));
  EXPECT_THAT(op("pixel_unshuffle", {{"x", fast}, {"downscale_factor", Tensor::scalar(kUint32, 2)}}), Gives(channels));
  EXPECT_THAT(op("pixel_shuffle", {{"x", iota({1, 4, 1, 2})}, {"upscale_factor", 2}}),
              Gives(f32({1, 1, 2, 4}, {0, 2, 1, 3, 4, 6, 5, 7})));
}

TEST(Shuffles, RefuseBlocksThatDoNotFit) {
  EXPECT_THAT(op("depth_to_space", {{"x", iota({1, 6, 1, 1})}, {"block_size", 2}}), Refuses("6", "multiple of 4"));
  EXPECT_THAT(op("space_to_depth", {{"x", iota({1, 1, 2, 2})}, {"block_size", 0}}), Refuses("positive"));
  EXPECT_THAT(op("space_to_depth", {{"x", iota({1, 1, 0, 0})}, {"block_size", INT32_MAX}}), Refuses("limit"));
  EXPECT_THAT(op("pixel_shuffle", {{"x", iota({4, 1, 1})}, {"upscale_factor", 2}}), Refuses("rank 4"));
}

TEST(Batches, GiveEachPlaceInABlockItsOwnImages) {
  const Tensor images = f32({2, 1, 1, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor batch = f32({4, 1, 1, 2}, {0, 2, 0, 5, 1, 3, 4, 6});
  const Tensor margins = i32({2, 2}, {0, 0, 1, 0});
  const OneOp forth = op("space_to_batch", {{"x", images}, {"block_shape", i32({1, 2})}, {"paddings", margins}});
  const OneOp back = op("batch_to_space", {{"x", batch}, {"block_shape", i32({1, 2})}, {"crops", margins}});
  EXPECT_THAT(forth, Gives(batch));
  EXPECT_THAT(back, Gives(images));
  EXPECT_THAT(forth.with({{"block_shape", i32({1, 3})}}), Refuses("padded width is 4"));
  EXPECT_THAT(forth.with({{"block_shape", i32({0, 2})}}), Refuses("positive"));
  EXPECT_THAT(back.with({{"crops", i32({2, 2}, {0, 0, 3, 2})}}), Refuses("crops removes"));
  EXPECT_THAT(back.with({{"crops", i32({2, 2}, {0, 0, -1, 0})}}), Refuses("negative"));
}

}  // namespace
}  // namespace milrun::testing
