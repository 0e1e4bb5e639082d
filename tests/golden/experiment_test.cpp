#include "golden/experiment/experiment.h"

#include "base/caller.h"
#include "golden/experiment/source_memory.h"
#include "runtime/io/files.h"
#include "tests/support/files.h"
#include "tests/support/sources.h"
#include "tests/support/text_program.h"

namespace milrun::golden {
namespace {

using ::testing::ElementsAre;
using testing::HasRule;
using testing::one_input;
using testing::program_of;
using testing::Says;
using testing::values_of;

constexpr std::string_view kNoisyTotal = R"((tensor<fp32, [1]> x, state<tensor<fp16, [1]>> total) {
  tensor<fp16, [1]> narrow = cast(x = x, dtype = string("fp16"));
  tensor<fp16, [1]> old = read_state(input = total);
  tensor<fp16, [1]> sum = add(x = old, y = narrow);
  write_state(data = sum, input = total);
  tensor<fp32, [1]> drawn = random_uniform(shape = tensor<int32, [1]>([1]), low = fp32(0), high = fp32(1));
  tensor<fp16, [1]> twice = add(x = sum, y = sum);
} -> (twice, drawn))";

struct OpCounter : Observer {
  void after(Call& /*call*/) override { ++ops; }
  bool has_seen_enough() const override { return ops == enough; }
  int ops = 0;
  int enough = -1;
};

struct ZeroSum : Observer {
  void after(Call& call) override {
    if (call.function().label(call.op()) == "sum") call.results()[0] = Tensor::zeros(kFp32, {1});
  }
};

const Steps kThreeSteps{one_input({1})[0], one_input({2})[0], one_input({4})[0]};

TEST(Experiment, ACheckpointAnywhereEndsAsTheWholeRunDoes) {
  Experiment experiment(program_of(kNoisyTotal), nullptr, {});
  const Steps whole = experiment.run(Work::kRunModel, Precision::kDeclared, kThreeSteps);
  EXPECT_THAT(values_of(whole[2]), ElementsAre(14));
  EXPECT_NE(values_of(whole[1], 1), values_of(whole[2], 1));
  Checkpoint run(Precision::kDeclared, kThreeSteps);
  for (int done = 0; done < 18; ++done) {
    experiment.advance(Work::kRunModel, run, {done / 6, static_cast<size_t>(done % 6)}, {});
    OpCounter rest;
    const Steps resumed = experiment.finish(Work::kRunModel, run, {&rest});
    EXPECT_EQ(rest.ops, 18 - done);
    for (int step = 0; step < 3; ++step) {
      for (const int output : {0, 1}) EXPECT_EQ(values_of(resumed[step], output), values_of(whole[step], output));
    }
  }
}

TEST(Experiment, AChangeAfterACheckpointLeavesTheCheckpointAlone) {
  Experiment experiment(program_of(kNoisyTotal), nullptr, {});
  Checkpoint run(Precision::kDeclared, kThreeSteps);
  experiment.advance(Work::kRunModel, run, {1, 3}, {});
  ZeroSum change;
  const Steps changed = experiment.finish(Work::kRunModel, run, {&change});
  EXPECT_THAT(values_of(changed[1]), ElementsAre(6));
  EXPECT_THAT(values_of(changed[2]), ElementsAre(0));
  EXPECT_THAT(values_of(experiment.finish(Work::kRunModel, run, {})[2]), ElementsAre(14));
}

TEST(Experiment, ARunStopsOnceItsObserverHasSeenEnough) {
  Experiment experiment(program_of(kNoisyTotal), nullptr, {});
  OpCounter counter;
  counter.enough = 8;
  Checkpoint run(Precision::kDeclared, kThreeSteps);
  experiment.advance(Work::kRunModel, run, {3}, {&counter});
  EXPECT_EQ(run.position(), (Position{1, 2}));
}

TEST(Experiment, WhatProgressThrowsCancelsTheVerdictAtEveryRun) {
  struct Cancelled {};
  const testing::ElementwiseSource source([](double x) { return x; });
  int runs = 0;
  int last_run = -1;
  const ParityOptions options{.progress = [&](Work) {
    if (runs++ == last_run) throw Cancelled{};
  }};
  const auto judge_it = [&] { return check(testing::scaled_by(kFp16, 2), source, testing::normal_input(), options); };
  ASSERT_EQ(judge_it().kind, Kind::kLogic);
  for (last_run = runs - 1; last_run >= 0; --last_run) {
    runs = 0;
    EXPECT_THROW(judge_it(), Cancelled);
  }
}

TEST(Experiment, AMemoryLimitGivesTheTrueVerdictOrAnError) {
  const Steps inputs = testing::normal_input(4096);
  for (const auto& [factor, kind] : {std::pair(0.1, Kind::kNone), std::pair(0.11, Kind::kLogic)}) {
    const auto program = testing::scaled_by(kFp16, factor, 4096);
    std::map<bool, int> errors;
    for (uint64_t bytes = 0; bytes < 400'000; bytes += 4000) {
      const CallerScope scope(Caller::with_limits(FrontEnd::kPython, {bytes}));
      const Report report = check(program, testing::ElementwiseSource([](double x) { return 0.1 * x; }), inputs);
      ++errors[report.verdict == Verdict::kError];
      if (report.verdict != Verdict::kError) {
        EXPECT_EQ(report.kind, kind) << bytes;
      } else {
        EXPECT_THAT(report.summary, ::testing::AllOf(HasRule(Rule::kLimitReached), Says("max_memory=")));
      }
    }
    EXPECT_EQ(errors.size(), 2);
  }
}

TEST(SourceMemory, RunsTheSourceOnceForEachSampleThatItHasRoomFor) {
  const auto sample = [](const Shape& shape, double last) {
    return Steps{{{"x", Tensor::of(kFp32, shape, std::vector{1.0, last})}}};
  };
  for (const auto& [most_bytes, expected_runs] : {std::pair{size_t{1000}, 3}, std::pair{size_t{0}, 5}}) {
    SourceMemory memory;
    int runs = 0;
    for (const Steps& inputs : {sample({2}, 2), sample({2}, 3), sample({1, 2}, 2), sample({2}, 2), sample({2}, 3)}) {
      const Steps outputs = memory.outputs_for(inputs, most_bytes, [&] {
        ++runs;
        return inputs;
      });
      EXPECT_TRUE(identical(outputs[0][0].tensor(), inputs[0][0].tensor()));
    }
    EXPECT_EQ(runs, expected_runs);
  }
}

TEST(Rules, EachHasOneNameAndIsInTheDocs) {
  for (int number = 0; number < static_cast<int>(Rule::kCount); ++number) {
    const auto rule = static_cast<Rule>(number);
    EXPECT_EQ(rule_named(name_of(rule)), rule);
  }
  EXPECT_EQ(read_file(testing::source_path("docs/rules.md")), rule_table())
      << "run `build/milrun rules > docs/rules.md`";
}

}  // namespace
}  // namespace milrun::golden
