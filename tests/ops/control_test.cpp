#include "base/limits.h"
#include "runtime/exec/observer.h"
#include "runtime/ops/custom_layers.h"
#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

class Control : public OnKernelSet {};
INSTANTIATE_TEST_SUITE_P(Kernels, Control, kBothKernelSets);

TEST_P(Control, CondRunsOnlyTheChosenBlock) {
  Session session = start(R"((bool p, tensor<fp32, [2]> x) {
    tensor<fp32, [2]> outer = abs(x = x);
    tensor<fp32, [2]> y = cond(pred = p)
      () { } -> (outer),
      () { tensor<fp32, [2]> bad = gather(x = x, indices = tensor<int32, [2]>([0, 9]), validate_indices = bool(true)); } -> (bad);
  } -> (y))");
  const auto run = [&](double p) { return values_of(session.run({{"p", bools({p})}, {"x", f32({-1, 2})}})); };
  EXPECT_THAT(run(1), ElementsAre(1, 2));
  EXPECT_THAT([&] { run(0); }, Refuses("gather 'bad'", "index 9"));
}

constexpr std::string_view kCountUp = R"((int32 n) {
  int32 turns, tensor<int32, [?]> seen = while_loop(loop_vars = (int32(0), tensor<int32, [1]>([7])))
    (int32 i, tensor<int32, [?]> s) { bool more = less(x = i, y = n); } -> (more),
    (int32 i, tensor<int32, [?]> s) {
      int32 next = add(x = i, y = int32(1));
      tensor<int32, [1]> row = expand_dims(x = i, axes = tensor<int32, [1]>([0]));
      tensor<int32, [?]> longer = concat(values = (s, row), axis = int32(0));
    } -> (next, longer);
} -> (seen))";

TEST_P(Control, LoopsTestFirstAndMayChangeShapes) {
  Session session = start(kCountUp);
  EXPECT_THAT(values_of(session.run({{"n", i32({3})}})), ElementsAre(7, 0, 1, 2));
  EXPECT_THAT(values_of(session.run({{"n", i32({0})}})), ElementsAre(7));
}

TEST_P(Control, LoopVariablesAreReplacedAllAtOnce) {
  Session session = start(R"((int32 x, int32 y) {
    int32 low, int32 high = while_loop(loop_vars = (x, y))
      (int32 a, int32 b) { bool wrong = greater(x = a, y = b); } -> (wrong),
      (int32 a, int32 b) { } -> (b, a);
  } -> (low, high))");
  const Features sorted = session.run({{"x", i32({5})}, {"y", i32({2})}});
  EXPECT_THAT(values_of(sorted, 0), ElementsAre(2));
  EXPECT_THAT(values_of(sorted, 1), ElementsAre(5));
}

TEST_P(Control, LoopsStopAtTheLimit) {
  Session session = start(kCountUp);
  const int64_t usual = std::exchange(limits().loop_iterations, 3);
  EXPECT_NO_THROW(session.run({{"n", i32({3})}}));
  EXPECT_THAT([&] { session.run({{"n", i32({4})}}); }, testing::ReachesLimit("while_loop", "limit of 3 iterations"));
  limits().loop_iterations = usual;
}

TEST(ControlTypes, NothingChangesKindOrDtypeAcrossABlock) {
  const auto with = [](std::string_view operation) {
    return loading(
        str("(bool p, fp32 x, state<tensor<fp32, [1]>> s) { list<fp32> ls = make_list(); ", operation, "; } -> (x)"));
  };
  EXPECT_NO_THROW(with("list<fp32> y = cond(pred = p) () { } -> (ls), () { } -> (ls)")());
  EXPECT_THAT(with("fp32 y = cond(pred = p) () { } -> (x), () { } -> (ls)"), Refuses("false block is list<fp32"));
  EXPECT_THAT(with("fp32 y = cond(pred = p) () { } -> (p), () { } -> (x)"), Refuses("fp32[]", "true block is bool[]"));
  EXPECT_THAT(with("tensor<fp32, [2]> y = cond(pred = p) () { } -> (x), () { } -> (x)"), Refuses("declared fp32[2]"));
  EXPECT_THAT(with("fp32 y = cond(pred = p) () { } -> (x)"), Refuses("has 1 blocks"));
  EXPECT_THAT(with("fp32 y = cond(pred = p) (fp32 a) { } -> (a), () { } -> (x)"), Refuses("no inputs"));
  EXPECT_THAT(with("fp32 y = while_loop(loop_vars = x) (list<fp32> a) { } -> (p), (fp32 a) { } -> (a)"),
              Refuses("'a' is declared list<fp32"));
  EXPECT_THAT(with("fp32 y = while_loop(loop_vars = x) (fp32 a) { } -> (p), (fp32 a) { } -> (ls)"),
              Refuses("outputs of the body is list"));
  EXPECT_THAT(with("fp32 y = while_loop(loop_vars = x) (fp32 a) { } -> (a), (fp32 a) { } -> (a)"), Refuses("a bool"));
  EXPECT_THAT(with("fp32 y = while_loop(loop_vars = (x, x)) (fp32 a) { } -> (p), (fp32 a) { } -> (a)"),
              Refuses("2 loop_vars, but 1"));
  EXPECT_THAT(with("state<tensor<fp32, [1]>> y = identity(x = s)"), Refuses("is a state"));
  EXPECT_THAT(with("fp32 y = identity(x = ls)"), Refuses("the result is list"));
  EXPECT_THAT(with("list<fp32> y = identity(x = x)"), Refuses("declared list"));
  EXPECT_THAT(with("fp32 y = read_state(input = x)"), Refuses("state<fp32"));
  EXPECT_THAT(with("write_state(input = s, data = x)"), Refuses("data has shape []", "state<fp32[1]>"));
  EXPECT_THAT(with("fp32 y = list_read(ls = x, index = int32(0))"), Refuses("list<fp32"));
}

struct Warnings : Observer {
  void after(Call& call) override { last = call.op().def->open_behaviour(call); }
  std::string last;
};

TEST(Classify, GivesTheFirstBestLabelAndEveryScore) {
  Session session = session_of(R"((tensor<fp32, [1, 3]> p) {
    string label, dict<string, fp64> scores = classify(probabilities = p, classes = tensor<string, [3]>(["a", "b", "c"]));
  } -> (label, scores))");
  Warnings warnings;
  const Features outputs = session.run({{"p", f32({1, 3}, {-2, 4, 4})}}, &warnings);
  EXPECT_THAT(outputs[0].tensor().strings(), ElementsAre("b"));
  EXPECT_THAT(std::get<Dictionary>(outputs[1].datum).keys.strings(), ElementsAre("a", "b", "c"));
  EXPECT_THAT(std::get<Dictionary>(outputs[1].datum).values.to_vector(), ElementsAre(-2, 4, 4));
  EXPECT_THAT(warnings.last, ::testing::HasSubstr("2 classes tie"));
  EXPECT_THAT(session.run({{"p", f32({1, 3}, {kNan, 0, 1})}})[0].tensor().strings(), ElementsAre("c"));
}

TEST(Classify, KeepsEveryBitOfAnIntegerLabel) {
  Session session = session_of(R"((tensor<fp32, [?]> p) {
    int64 label, dict<int64, fp64> scores = classify(probabilities = p, classes = tensor<int64, [2]>([0, 9007199254740993]));
  } -> (label))");
  EXPECT_THAT(session.run({{"p", f32({0, 1})}})[0].tensor().values<int64_t>(), ElementsAre(9007199254740993));
  EXPECT_THAT([&] { session.run({{"p", f32({0, 1, 2})}}); }, Refuses("each of the 3 probabilities"));
}

TEST(CustomLayers, RunOnlyOnceRegistered) {
  Session session = session_of(R"((tensor<fp16, [1]> a) {
    tensor<fp16, [1]> y = custom_layer(numerator = a, by = int32(3))[class_name = string("Divide")];
  } -> (y))");
  const auto run = [&] { return values_of(session.run({{"a", f16({1})}})); };
  EXPECT_THAT(run, Refuses("custom layer 'Divide'", "register"));
  register_custom_layer("Divide", [](const Features& given) {
    return std::vector{
        f32({find_feature(given, "numerator")->tensor().at(0) / find_feature(given, "by")->tensor().at(0)})};
  });
  EXPECT_THAT(run(), ElementsAre(round_to(1.0 / 3, kFp16)));
  register_custom_layer("Divide", [](const Features&) { return std::vector{f32({1, 2})}; });
  EXPECT_THAT(run, Refuses("returned shape [2]", "fp16[1]"));
  register_custom_layer("Divide", {});
  EXPECT_THAT(run, Refuses("custom layer 'Divide'"));
}

}  // namespace
}  // namespace milrun::testing
