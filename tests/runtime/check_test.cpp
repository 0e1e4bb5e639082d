#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

auto with(std::string_view operation) {
  return loading(
      str("(tensor<fp32, [2, 3]> x, tensor<int32, [2]> i, tensor<fp32, [?]> open) { ", operation, "; } -> (x)"));
}

TEST(Check, NamesTheOpTheArgumentAndBothTypes) {
  EXPECT_THAT(with("tensor<fp32, [2, 3]> sum = add(x = x, y = i)"),
              Refuses("add 'sum' (function main, op 0, iOS18)", "y is int32, but x is fp32", "y: int32[2]"));
  EXPECT_THAT(with("tensor<fp32, [2]> y = gather(x = x, indices = x)"),
              Refuses("gather 'y'", "indices is fp32, but must be one of: int8, int16, int32"));
}

TEST(Check, RefusesResultsThatTheArgumentsDoNotGive) {
  EXPECT_THAT(with("tensor<fp16, [2, 3]> y = abs(x = x)"), Refuses("'y' is declared fp16[2, 3]", "give fp32[2, 3]"));
  EXPECT_THAT(with("tensor<fp32, [3, 2]> y = abs(x = x)"), Refuses("declared fp32[3, 2]", "give fp32[2, 3]"));
  EXPECT_THAT(with("fp32 a, fp32 b = abs(x = x)"), Refuses("declares 2 results, but gives 1"));
  EXPECT_THAT(with("fp32 a = split(x = open, axis = int32(0), num_splits = int32(2000000000))"), Refuses("declares 1"));
  EXPECT_THAT(with("split(x = open, axis = int32(0), num_splits = int32(2000000000))"), Refuses("no results"));
}

TEST(Check, RefusesMissingUnknownAndRepeatedArguments) {
  EXPECT_THAT(with("tensor<fp32, [2, 3]> y = add(x = x)"), Refuses("argument y is missing"));
  EXPECT_THAT(with("tensor<fp32, [2, 3]> y = abs(x = x, z = x)"), Refuses("no argument 'z'"));
  EXPECT_THAT(with("tensor<fp32, [2, 3]> y = abs(x = (x, x))"), Refuses("x takes one value, not 2"));
  EXPECT_THAT(with("tensor<fp32, [2, 3]> y = abs(x = x) () { } -> (x)"), Refuses("takes no blocks"));
  EXPECT_THAT(with("tensor<fp32, [2, 3]> y = frobnicate(x = x)"), Refuses("no op 'frobnicate'"));
}

TEST(Check, FollowsTheOpset) {
  const std::vector<Arg> gather{{"x", iota({2}, kInt8)}, {"indices", 0}};
  EXPECT_THAT(op("gather", gather, kIos16), Refuses("x is int8"));
  EXPECT_THAT(op("gather", gather, kIos26), Gives(iota({}, kInt8)));
  EXPECT_THAT(op("gather", gather, kIos15).with({{"batch_dims", 0}}), Refuses("no argument 'batch_dims' in iOS15"));
  EXPECT_THAT(op("fill_like", {{"ref_tensor", 1}}, kIos15), Refuses("needs iOS16"));
}

TEST(Check, RefusesAComputedArgumentThatDecidesTheResults) {
  EXPECT_THAT(loading("(tensor<fp32, [2]> x, int32 n) { tensor<fp32, [?]> y = split(x = x, axis = int32(0), "
                      "num_splits = n); } -> (y)"),
              Refuses("split 'y'", "not constant"));
}

TEST(Check, LeavesOpenShapesToTheRun) {
  Session session = session_of(R"((tensor<fp32, [?]> a, tensor<fp32, [?]> b) {
    tensor<fp32, [?]> y = add(x = a, y = b);
  } -> (y))");
  EXPECT_THAT([&] { session.run({{"a", iota({2})}, {"b", iota({3})}}); },
              Refuses("add 'y'", "x: fp32[2]", "y: fp32[3]"));
  EXPECT_EQ(values_of(session.run({{"a", iota({2})}, {"b", iota({1})}})), iota({2}).to_vector());
}

}  // namespace
}  // namespace milrun::testing
