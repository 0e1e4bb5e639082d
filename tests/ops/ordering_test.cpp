#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

TEST(Argsort, DescendsByDefaultWithTheLowestIndexFirst) {
  const OneOp sort = op("argsort", {{"x", f32({1, 3, 1, -kInf})}});
  EXPECT_THAT(sort, Gives(i32({1, 0, 2, 3})));
  EXPECT_THAT(sort.with({{"ascending", true}}), Gives(i32({3, 0, 2, 1})));
  EXPECT_THAT(sort.with({{"x", i32({2, 2}, {1, 4, 3, 2})}, {"axis", 0}}), Gives(i32({2, 2}, {1, 0, 0, 1})));
  EXPECT_THAT(sort.with({{"x", iota({2, 0})}}), Gives(i32({2, 0}, {})));
  EXPECT_THAT(sort.warning(), HasSubstr("tie"));
  EXPECT_EQ(sort.with({{"x", f32({1, 2})}}).warning(), "");
}

TEST(Argsort, RanksNanAboveEveryNumber) {
  const OneOp sort = op("argsort", {{"x", f32({kNan, kInf, 0, kNan})}});
  EXPECT_THAT(sort, Gives(i32({0, 3, 1, 2})));
  EXPECT_THAT(sort.with({{"ascending", true}}), Gives(i32({2, 1, 0, 3})));
  EXPECT_THAT(sort.warning(), HasSubstr("NaN"));
}

TEST(TopK, GivesTheResultsThatItsSettingsAskFor) {
  const OneOp top = op("topk", {{"x", f32({2, 9, 5})}, {"k", 2}});
  EXPECT_THAT(top, GivesAll({f32({9, 5}), i32({1, 2})}));
  EXPECT_THAT(top.with({{"ascending", true}, {"return_indices", false}}), Gives(f32({2, 5})));
  EXPECT_THAT(top.with({{"k", -1}, {"output_indices_dtype", "uint16"}}),
              GivesAll({f32({9, 5, 2}), vector_of(kUint16, {1, 2, 0})}));
  EXPECT_THAT(top.with({{"k", 4}}), Refuses("k is 4", "3 elements"));
  EXPECT_THAT(op("topk", {{"x", f32({1})}, {"k", -1}}, kIos16), Refuses("k is -1"));
}

TEST(TopK, WarnsOnlyOfATieThatMatters) {
  const OneOp top = op("topk", {{"x", f32({9, 5, 5})}});
  EXPECT_EQ(top.warning(), "");
  EXPECT_THAT(top.with({{"k", 2}}).warning(), HasSubstr("tie"));
  EXPECT_EQ(top.with({{"k", 2}, {"return_indices", false}}).warning(), "");
  EXPECT_THAT(top.with({{"k", 2}, {"sort", false}}).warning(), HasSubstr("any order"));
}

// Boxes 0 and 1 have an IoU of 0.6, and differ in class. Box 2 lies apart.
OneOp suppression() {
  return op("non_maximum_suppression",
            {{"boxes", f32({1, 3, 4}, {0, 0, 4, 2, 1, 0, 4, 2, 9, 9, 1, 1})},
             {"scores", f32({1, 3, 2}, {7, 0, 0, 8, 3, 0})},
             {"iou_threshold", 0.5},
             {"score_threshold", 3.0},
             {"max_boxes", 3}},
            kIos15);
}

std::vector<double> kept(const OneOp& one) { return one.run(KernelSet::kReference)[2].to_vector(); }

TEST(Suppression, PadsWhatSurvives) {
  EXPECT_THAT(suppression(), GivesAll({f32({1, 3, 4}, {1, 0, 4, 2, 9, 9, 1, 1, 0, 0, 0, 0}),
                                       f32({1, 3, 2}, {0, 8, 3, 0, 0, 0}), i32({1, 3}, {1, 2, -1}), i32({2})}));
  EXPECT_EQ(kept(suppression().with({{"iou_threshold", 0.7}})), (std::vector<double>{1, 0, 2}));
  EXPECT_EQ(kept(suppression().with({{"per_class_suppression", true}, {"max_boxes", 2}})), (std::vector<double>{1, 0}));
  EXPECT_THAT(suppression().with({{"scores", iota({1, 2, 2})}}), Refuses("[n, B, 4]"));
}

TEST(Suppression, KeepsTheBestBoxEvenUnderTheThreshold) {
  EXPECT_EQ(kept(suppression().with({{"score_threshold", 99.0}})), (std::vector<double>{1, -1, -1}));
}

TEST(Suppression, FindsNoOverlapWithABoxOfNegativeSize) {
  const Tensor boxes = f32({1, 3, 4}, {0, 0, -4, -2, 0, 0, 4, 2, 0, 0, 4, -2});
  EXPECT_EQ(kept(suppression().with({{"boxes", boxes}, {"iou_threshold", 0.0}})), (std::vector<double>{1, 0, 2}));
}

TEST(Suppression, WarnsOfEqualScoresAndOfAnOverlapAtTheThreshold) {
  EXPECT_THAT(suppression().with({{"iou_threshold", 0.6}}).warning(), HasSubstr("within rounding"));
  EXPECT_EQ(suppression().warning(), "");
  EXPECT_THAT(suppression().with({{"scores", f32({1, 3, 1}, {5, 5, 4})}}).warning(), HasSubstr("equal scores"));
}

TEST(Suppression, HasTheBoxesLastSinceIos17) {
  EXPECT_THAT(op("non_maximum_suppression", {{"boxes", f32({1, 4, 2}, {0, 1, 0, 0, 4, 4, 2, 2})},
                                             {"scores", f32({1, 1, 2}, {-8, -7})},
                                             {"iou_threshold", 0.5},
                                             {"max_boxes", 2}}),
              GivesAll({f32({1, 4, 2}, {1, 0, 0, 0, 4, 0, 2, 0}), f32({1, 1, 2}, {-7, 0}), i32({1, 2}, {1, -1})}));
}

}  // namespace
}  // namespace milrun::testing
