#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

// `body` starts from the list `ls`, made with `settings`, and the row `x`, and gives `y`.
std::vector<double> result(std::string_view settings, std::string_view body) {
  Session session = session_of(
      str("(tensor<fp32, [2]> x) { list<tensor<fp32, [?]>> ls = make_list(", settings, "); ", body, " } -> (y)"));
  return values_of(session.run({{"x", f32({1, 2})}}));
}

std::string write_at(int index) {
  return str("list<tensor<fp32, [?]>> written = list_write(ls = ls, index = int32(", index, "), value = x);");
}

std::string read_at(std::string_view list, int index) {
  return str("tensor<fp32, [?]> y = list_read(ls = ", list, ", index = int32(", index, "));");
}

constexpr std::string_view kPairs = "init_length = int32(2), elem_shape = int32(2)";

TEST(Lists, AreValues) {
  EXPECT_THAT(result(kPairs, write_at(1) + read_at("written", 1)), ElementsAre(1, 2));
  EXPECT_THAT(result(kPairs, write_at(1) + read_at("ls", 1)), ElementsAre(0, 0));
  EXPECT_THAT(
      result(kPairs, write_at(1) + "list<tensor<fp32, [?]>> same = identity(x = written);" + read_at("same", 1)),
      ElementsAre(1, 2));
}

TEST(Lists, GrowOnlyIfDynamic) {
  const std::string length = "int32 y = list_length(ls = written);";
  EXPECT_THAT(result(kPairs, write_at(6) + length), ElementsAre(7));
  EXPECT_THAT([&] { result("dynamic_length = bool(false)", write_at(1) + length); }, Refuses("fixed length 1"));
  EXPECT_THAT([&] { result(kPairs, write_at(-1) + length); }, Refuses("index -1"));
  EXPECT_THAT([&] { result(kPairs, write_at(INT32_MAX) + length); }, testing::ReachesLimit("limit"));
  EXPECT_THAT([&] { result("init_length = int32(-1)", write_at(0) + length); }, Refuses("-1 elements"));
}

TEST(Lists, RefuseWhatTheyCannotGiveOrHold) {
  const std::string_view open = R"(elem_shape = string("n"))";
  EXPECT_THAT(result(open, write_at(0) + read_at("written", 0)), ElementsAre(1, 2));
  EXPECT_THAT([&] { result(open, read_at("ls", 0)); }, Refuses("never written"));
  EXPECT_THAT([] { result(kPairs, read_at("ls", 2)); }, Refuses("index 2", "length 2"));
  EXPECT_THAT([] { result("elem_shape = int32(3)", write_at(0) + read_at("ls", 0)); }, Refuses("[2]", "made for [3]"));
  EXPECT_THAT([] { result(R"(dtype = string("int32"))", read_at("ls", 0)); }, Refuses("list<fp32", "list<int32"));
}

TEST(Lists, ScatterAndGatherRows) {
  const auto gathered = [](std::string_view settings, std::string_view rows) {
    return result(settings, write_at(1) + str("list<tensor<fp32, [?]>> all = list_scatter(ls = written, value = ", rows,
                                              R"(, indices = tensor<int32, [2]>([3, 0]));
        tensor<fp32, [3, ?]> y = list_gather(ls = all, indices = tensor<int32, [3]>([0, 1, 3]));)"));
  };
  EXPECT_THAT(gathered(kPairs, "tensor<fp32, [2, 2]>([[5, 6], [7, 8]])"), ElementsAre(7, 8, 1, 2, 5, 6));
  EXPECT_THAT([&] { gathered(kPairs, "tensor<fp32, [1, 2]>([[5, 6]])"); }, Refuses("each of the 2 indices"));
  EXPECT_THAT([&] { gathered("", "tensor<fp32, [2, 1]>([[5], [6]])"); }, Refuses("element 1 has shape [2]"));
}

TEST(Lists, FillInALongLoop) {
  Session session = session_of(R"((int32 n) {
    list<int32> empty = make_list(init_length = int32(0), dtype = string("int32"));
    int32 count, list<int32> full = while_loop(loop_vars = (int32(0), empty))
      (int32 i, list<int32> ls) { bool more = less(x = i, y = n); } -> (more),
      (int32 i, list<int32> ls) {
        list<int32> longer = list_write(ls = ls, index = i, value = i);
        int32 next = add(x = i, y = int32(1));
      } -> (next, longer);
    tensor<int32, [?]> all = range_1d(start = int32(0), end = count, step = int32(1));
    tensor<int32, [?]> y = list_gather(ls = full, indices = all);
  } -> (y))");
  EXPECT_EQ(values_of(session.run({{"n", i32({20'000})}})), iota({20'000}).to_vector());
}

}  // namespace
}  // namespace milrun::testing
