#include "golden/verdict/same_function.h"

#include <cmath>

namespace milrun::golden {
namespace {

// Where a right program at fp32 is off, that is mostly the source's rounding; at fp16, mostly its own.
bool passes(NoiseTest& test, const FunctionQuestion& question) {
  if (question.saves_runs) {
    if (question.met_fp16 ? test.passes_by_fewest_runs() : test.passes()) return true;
    question.run_source_at_fp64();
    if (test.passes_by_fewest_runs()) return true;
  }
  return test.passes_by_all_runs();
}

// A few whole numbers may differ through steps. What the noise test cannot compare is the other question's concern.
bool is_within(double share, std::span<const Target> targets, const Steps& outputs) {
  return std::ranges::all_of(targets, [&](const Target& target) {
    const OutputReport output = compare_within_budget(target, target.in(outputs), {share});
    return target.is_discrete() ? are_few(output.differing, output.compared) : output.differing == 0;
  });
}

double squared_distance(std::span<const Target> targets, const Steps& outputs) {
  double total = 0;
  for (const Target& target : targets) {
    const Tensor actual = target.in(outputs);
    if (actual.dtype() == kString || !same_shape(actual.shape(), target.expected.shape())) continue;
    const std::vector<double> values = actual.to_vector();
    const std::vector<double> expected = target.expected.to_vector();
    for (int64_t i = 0; i < std::ssize(values); ++i)
      total += std::pow(std::min(times_over(distance(values[i], expected[i]), target.scales->of(i)), 1.0), 2);
  }
  return total;
}

// Noise that swamps the signal proves nothing, so a large distance must stand a closer look.
FunctionAnswer ask(NoiseTest& test, const FunctionQuestion& question) {
  FunctionAnswer answer{.is_same = passes(test, question), .outputs = test.outputs()};
  if (!answer.is_same || is_within(policy::kCloserLookShare, question.targets, test.exact())) return answer;
  question.run_source_at_fp64();
  // A source that cannot show its own rounding may have all of fp16's.
  const auto ran_at_fp64 = [](const Target& target) { return target.expected_fp64.defined(); };
  if (std::ranges::all_of(question.targets, ran_at_fp64)) {
    test.look_closer();
    answer.is_same = test.passes_by_fewest_runs() || test.passes_by_all_runs();
    answer.outputs = test.outputs();
  }
  if (answer.is_same && !is_within(policy::kDefaultBudget, question.targets, test.exact()))
    answer.doubts = compare_within_budget(question.targets, test.exact(), {});
  return answer;
}

// Null if there is nothing to undo.
std::shared_ptr<Compression> compression_of(Experiment& experiment, const FunctionQuestion& question) {
  if (!question.compression && is_compressed(experiment))
    question.compression = std::make_shared<Compression>(experiment);
  return question.compression && !question.compression->empty() ? question.compression : nullptr;
}

}  // namespace

std::optional<FunctionAnswer> screen_function(Experiment& experiment, const FunctionQuestion& question,
                                              const Steps& on_trial) try {
  const std::shared_ptr<Compression> undone = compression_of(experiment, question);
  const std::unique_ptr<Observer> unknown = undone ? undone->noise(0, 1) : nullptr;
  const auto run = [&](Precision precision, Observer* noise) {
    const bool is_on_trial = precision == experiment.precision_on_trial() && !undone && question.ties == nullptr;
    return is_on_trial
               ? on_trial
               : experiment.run(Work::kScreen, precision, question.inputs, {undone.get(), noise, question.ties});
  };
  const Steps rounded = run(Precision::kDeclared, unknown.get());
  const bool has_fp16 =
      std::ranges::any_of(experiment.function().values, [](const Value& each) { return each.type.dtype == kFp16; });
  const Steps wide = has_fp16 || undone ? run(Precision::kFp32, nullptr) : rounded;
  if (!is_within(policy::kCloserLookShare, question.targets, wide) ||
      !is_within_rounding(question.targets, wide, rounded))
    return std::nullopt;
  return FunctionAnswer{.is_same = true, .exact = undone ? Steps() : wide, .compression = undone};
} catch (const Error&) {
  return std::nullopt;
}

FunctionAnswer is_same_function(Experiment& experiment, const FunctionQuestion& question) {
  NoiseTest plain(experiment, question.inputs, question.targets, {question.ties});
  const auto answered = [&](FunctionAnswer answer, std::shared_ptr<Compression> undone = nullptr) {
    answer.exact = plain.exact();
    answer.compression = std::move(undone);
    return answer;
  };
  const std::shared_ptr<Compression> compression =
      is_compressed(experiment) && !plain.passes() ? compression_of(experiment, question) : nullptr;
  if (!compression) return answered(ask(plain, question));

  Observers baseline{compression.get(), question.ties};
  NoiseTest undone(experiment, question.inputs, question.targets,
                   {&baseline, [&](int run, double amplitude) { return compression->noise(run, amplitude); }});
  // Undoing leads away from a source that is itself compressed.
  if (squared_distance(question.targets, plain.exact()) <= squared_distance(question.targets, undone.exact())) {
    if (FunctionAnswer answer = ask(plain, question); answer.is_same) return answered(std::move(answer));
  }
  return answered(ask(undone, question), compression);
}

}  // namespace milrun::golden
