#include "runtime/exec/observer.h"
#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

// Each writes x into `old` at `place`, and calls the result `new`. The layer's number takes the place of #.
constexpr std::string_view kBySlice = R"(
  tensor<fp16, [2, 3]> new# = slice_update(x = old#, update = x, begin = place#, end = place#,
                                           squeeze_mask = tensor<bool, [2]>([true, true]));)";
constexpr std::string_view kAtFp32 = R"(
  tensor<fp32, [2, 3]> wide# = cast(x = old#, dtype = string("fp32"));
  fp32 update# = cast(x = x, dtype = string("fp32"));
  fp32 uneven# = add(x = update#, y = fp32(1e-5));
  tensor<fp32, [2, 3]> updated# = slice_update(x = wide#, update = uneven#, begin = place#, end = place#,
                                               squeeze_mask = tensor<bool, [2]>([true, true]));
  tensor<fp16, [2, 3]> new# = cast(x = updated#, dtype = string("fp16"));)";
constexpr std::string_view kByScatter = R"(
  tensor<int32, [1, 2]> places# = expand_dims(x = place#, axes = tensor<int32, [1]>([0]));
  tensor<fp16, [1]> updates# = expand_dims(x = x, axes = tensor<int32, [1]>([0]));
  tensor<fp16, [2, 3]> new# = scatter_nd(data = old#, indices = places#, updates = updates#, mode = string("update"));)";

// Two layers that each write their row of one state, and then add that row up. It fails at the end unless `ok` is 0.
std::string two_layers(std::string_view write, std::string_view outputs = "sum0, sum1, checked") {
  std::string text = "(fp16 x, int32 at, int32 ok, state<tensor<fp16, [2, 3]>> cache) {";
  for (const char row : {'0', '1'}) {
    std::string layer = str(R"(
      tensor<int32, [2]> place# = stack(values = (int32(#), at), axis = int32(0));
      tensor<fp16, [2, 3]> old# = read_state(input = cache);)",
                            write, R"(
      write_state(input = cache, data = new#);
      tensor<fp16, [2, 3]> now# = read_state(input = cache);
      tensor<fp16, [1, 3]> row# = slice_by_size(x = now#, begin = tensor<int32, [2]>([#, 0]),
                                                size = tensor<int32, [2]>([1, 3]));
      fp16 sum# = reduce_sum(x = row#);)");
    std::ranges::replace(layer, '#', row);
    text += layer;
  }
  return str(text, R"(
    fp16 checked = gather(x = tensor<fp16, [1]>([1]), indices = ok, validate_indices = bool(true));
  } -> ()",
             outputs, ")");
}

Features writing(double x, double at, double ok = 0) { return {{"x", f16({x})}, {"at", i32({at})}, {"ok", i32({ok})}}; }

// Keeps what the ops of one type give.
struct Keeping : Observer {
  explicit Keeping(std::string_view kept_type) : type(kept_type) {}
  bool watches(const Operation& op) const override { return op.type == type; }
  void after(Call& call) override { kept.push_back(std::get<Tensor>(call.results()[0])); }

  std::string_view type;
  std::vector<Tensor> kept;
};

class StateInPlace : public ::testing::TestWithParam<std::string_view> {
 protected:
  StateInPlace() { session.run(writing(1, 0)); }
  const Tensor& cache() { return session.state().at("cache"); }

  Session session = session_of(two_layers(GetParam()));
};
INSTANTIATE_TEST_SUITE_P(Patterns, StateInPlace, ::testing::Values(kBySlice, kAtFp32, kByScatter),
                         [](const auto& pattern) { return str(pattern.index); });

TEST_P(StateInPlace, NeedsNoSecondBuffer) {
  const std::weak_ptr<const void> memory = cache().storage();
  Keeping sums("reduce_sum");
  session.run(writing(2, 1));
  EXPECT_THAT(values_of(session.run(writing(4, 2), &sums), 1), ElementsAre(7));
  EXPECT_THAT(cache().to_vector(), ElementsAre(1, 2, 4, 1, 2, 4));
  EXPECT_EQ(sums.kept.size(), 2);
  EXPECT_FALSE(memory.expired());
}

TEST_P(StateInPlace, LeavesACopyAlone) {
  State copy = session.state();
  session.run(writing(2, 1));
  EXPECT_THAT(copy.at("cache").to_vector(), ElementsAre(1, 0, 0, 1, 0, 0));
  session.run(writing(3, 2), copy);
  EXPECT_THAT(cache().to_vector(), ElementsAre(1, 2, 0, 1, 2, 0));
}

TEST_P(StateInPlace, IsTakenBackWhenARunFails) {
  EXPECT_THAT([&] { session.run(writing(2, 0, /*ok=*/1)); }, Refuses("gather 'checked'"));
  EXPECT_THAT(cache().to_vector(), ElementsAre(1, 0, 0, 1, 0, 0));
}

TEST_P(StateInPlace, LeavesWhatAnObserverKeptAlone) {
  Keeping rows("slice_by_size");
  EXPECT_THAT([&] { session.run(writing(2, 1, /*ok=*/1), &rows); }, Refuses("gather 'checked'"));
  session.run(writing(3, 2), &rows);
  session.run(writing(5, 0));
  EXPECT_THAT(rows.kept.at(0).to_vector(), ElementsAre(1, 2, 0));
  EXPECT_THAT(rows.kept.at(3).to_vector(), ElementsAre(1, 0, 3));
  EXPECT_THAT(cache().to_vector(), ElementsAre(5, 0, 3, 5, 0, 3));
}

TEST_P(StateInPlace, LeavesAPausedRunAlone) {
  Keeping nothing("");
  const size_t end = session.plan().function().body.operations.size();
  PausedRun run = session.start(writing(2, 1), session.state());
  session.advance(run, end / 2, nothing);
  const PausedRun checkpoint = run;
  session.advance(run, end, nothing);
  EXPECT_THAT(std::get<Tensor>(checkpoint.states.begin()->second).to_vector(), ElementsAre(1, 2, 0, 1, 0, 0));
  EXPECT_THAT(cache().to_vector(), ElementsAre(1, 0, 0, 1, 0, 0));
}

TEST_P(StateInPlace, LeavesOutputsAlone) {
  Session giving = session_of(two_layers(GetParam(), "old1, now1"));
  giving.run(writing(1, 0));
  const Features outputs = giving.run(writing(2, 1));
  giving.run(writing(3, 2));
  EXPECT_THAT(values_of(outputs, 0), ElementsAre(1, 2, 0, 1, 0, 0));
  EXPECT_THAT(values_of(outputs, 1), ElementsAre(1, 2, 0, 1, 2, 0));
}

TEST(StateReadBeforeItIsWritten, HasItsOldElements) {
  Session session = session_of(R"((tensor<fp16, [1]> x, state<tensor<fp16, [2]>> cache) {
    tensor<fp16, [2]> old = read_state(input = cache);
    tensor<fp16, [2]> new = slice_update(x = old, update = x, begin = tensor<int32, [1]>([0]), end = tensor<int32, [1]>([1]));
    tensor<fp16, [2]> still = read_state(input = cache);
    fp16 sum = reduce_sum(x = still);
    write_state(input = cache, data = new);
  } -> (sum))");
  for (const double x : {1, 2, 3}) EXPECT_THAT(values_of(session.run({{"x", f16({x})}})), ElementsAre(x - 1));
}

}  // namespace
}  // namespace milrun::testing
