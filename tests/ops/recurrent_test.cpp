#include <cmath>

#include "tests/support/run_op.h"

namespace milrun::testing {
namespace {

// One value per step, in a batch of one.
Tensor steps(const std::vector<double>& values) { return f32({std::ssize(values), 1, 1}, values); }
Tensor column(const std::vector<double>& values) { return f32({std::ssize(values), 1}, values); }

// h = x + 10 h
OneOp linear_rnn() {
  return op("rnn", {{"x", steps({1, 2, 3})},
                    {"initial_h", column({4})},
                    {"weight_ih", column({1})},
                    {"weight_hh", column({10})},
                    {"activation", "linear"},
                    {"output_sequence", true}});
}

// The input gate is 1, the forget gate 10, the output gate 2 and the candidate x. So c = 10 c + x and h = 2 c.
OneOp linear_lstm() {
  return op("lstm", {{"x", steps({1, 2})},
                     {"initial_h", column({0})},
                     {"initial_c", column({0})},
                     {"weight_ih", column({0, 0, 0, 1})},
                     {"weight_hh", column({0, 0, 0, 0})},
                     {"bias", f32({1, 10, 2, 0})},
                     {"activation", "linear"},
                     {"recurrent_activation", "linear"},
                     {"cell_activation", "linear"},
                     {"output_sequence", true}});
}

TEST(Rnn, ReverseListsStatesInTheOrderComputed) {
  EXPECT_THAT(linear_rnn(), GivesAll({steps({41, 412, 4123}), column({4123})}));
  EXPECT_THAT(linear_rnn().with({{"direction", "reverse"}}), GivesAll({steps({43, 432, 4321}), column({4321})}));
  EXPECT_THAT(linear_rnn().with({{"output_sequence", false}}), GivesAll({steps({4123}), column({4123})}));
}

TEST(Rnn, EndlessEmptyStepsAreRefused) {
  const Tensor x(kFp32, {int64_t{1} << 40, 1, 0});
  EXPECT_THAT(linear_rnn().with({{"x", x}, {"weight_ih", f32({1, 0}, {})}, {"output_sequence", false}}),
              testing::ReachesLimit("--max-loop-iterations"));
}

TEST(Rnn, NoStepsLeaveTheInitialState) {
  EXPECT_THAT(linear_rnn().with({{"x", steps({})}}), GivesAll({steps({}), column({4})}));
}

TEST(Rnn, HardSigmoidHasSlopeOneFifth) {
  EXPECT_THAT(linear_rnn().with({{"x", steps({-39})}, {"activation", "hard_sigmoid"}}),
              GivesAll({steps({0.7}), column({0.7})}));
}

TEST(Rnn, RefusesWhatDoesNotFit) {
  EXPECT_THAT(linear_rnn().with({{"direction", "bidirectional"}}), Refuses("forward, reverse"));
  EXPECT_THAT(linear_rnn().with({{"activation", "gelu"}}), Refuses("'gelu'"));
  EXPECT_THAT(linear_rnn().with({{"initial_h", column({1, 2})}}), Refuses("initial_h has shape [2, 1]"));
  EXPECT_THAT(linear_rnn().with({{"weight_ih", iota({1, 2})}}), Refuses("weight_ih has shape [1, 2]"));
}

TEST(Gru, ResetAfterScalesTheHiddenBiasToo) {
  // The reset gate is 2 and the update gate 0.25. The candidate is 1 + 3 * (2 * 4) + 5, or 1 + 2 * (3 * 4 + 5).
  const OneOp gru = op("gru", {{"x", steps({1})},
                               {"initial_h", column({4})},
                               {"weight_ih", column({2, 1, 0.25})},
                               {"weight_hh", column({0, 3, 0})},
                               {"bias", f32({0, 5, 0})},
                               {"activation", "linear"},
                               {"recurrent_activation", "linear"}});
  EXPECT_THAT(gru, GivesAll({steps({23.5}), column({23.5})}));
  EXPECT_THAT(gru.with({{"reset_after", true}}), GivesAll({steps({27.25}), column({27.25})}));
  EXPECT_THAT(gru.with({{"reset_after", true}, {"input_bias", f32({0, 1, 0})}}), GivesAll({steps({28}), column({28})}));
}

TEST(Lstm, GatesAreInputForgetOutputCell) {
  EXPECT_THAT(linear_lstm(), GivesAll({steps({2, 24}), column({24}), column({12})}));
}

TEST(Lstm, TheOutputPeepholeSeesTheNewClippedCell) {
  EXPECT_THAT(linear_lstm().with({{"clip", 5.0}, {"peephole", f32({0, 0, 1})}}),
              GivesAll({steps({3, 35}), column({35}), column({5})}));
}

TEST(Lstm, SpareRowsOfTheInitialStatesAreIgnored) {
  EXPECT_THAT(linear_lstm().with({{"initial_h", column({0, 7})}, {"initial_c", column({0, 7})}}),
              GivesAll({steps({2, 24}), column({24}), column({12})}));
}

TEST(Lstm, BidirectionalJoinsBothHalvesInTheOrderOfX) {
  const OneOp half = linear_lstm().with(
      {{"direction", "bidirectional"}, {"initial_h", f32({1, 2}, {0, 0})}, {"initial_c", f32({1, 2}, {0, 0})}});
  EXPECT_THAT(half, Refuses("weight_ih_back"));
  const OneOp both = half.with({{"weight_ih_back", column({0, 0, 0, 1})},
                                {"weight_hh_back", column({0, 0, 0, 0})},
                                {"bias_back", f32({1, 10, 1, 0})}});
  const Tensor h = f32({1, 2}, {24, 21});
  const Tensor c = f32({1, 2}, {12, 21});
  EXPECT_THAT(both, GivesAll({f32({2, 1, 2}, {2, 21, 24, 2}), h, c}));
  EXPECT_THAT(both.with({{"output_sequence", false}}), GivesAll({h.reshaped({1, 1, 2}), h, c}));
}

}  // namespace
}  // namespace milrun::testing
