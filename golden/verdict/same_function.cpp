#include "golden/verdict/same_function.h"

#include <cmath>

namespace milrun::golden {
namespace {

bool has_fp16(const Function& function) {
  return std::ranges::any_of(function.values, [](const Value& each) { return each.type.dtype == kFp16; });
}

// Where a right program is off at the closer look, that is mostly the source's rounding; otherwise mostly its own.
// Only a warning hangs on a look that is not the last, so a large program gets fewer runs for it.
bool passes(NoiseTest& test, const FunctionQuestion& question, Look look, bool is_last = true) {
  test.look(look);
  if (!question.saves_runs) return test.passes_by_all_runs();
  if (look == Look::kCloser ? test.passes(is_last ? 0 : policy::kRepeatableShare) : test.passes_by_fewest_runs())
    return true;
  question.run_source_at_fp64();
  return test.passes_by_fewest_runs() || (is_last && test.passes_by_all_runs());
}

// A few whole numbers may differ through jumps. What the noise test cannot compare is the other question's concern.
bool is_within(double share, std::span<const Target> targets, const Steps& outputs) {
  return std::ranges::all_of(targets, [&](const Target& target) {
    if (!target.is_discrete() && error_share(target, target.in(outputs)) <= share) return true;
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

// Whether the source's own rounding is known, or at least is not fp16's.
bool is_precise(const Target& target) {
  return target.expected_fp64.defined() ||
         (is_float(target.expected.dtype()) && !identical(target.expected.rounded_to(kFp16), target.expected));
}

// The declared precision's noise can swamp a signal, so it excuses only a small distance, or an imprecise source.
// Where no original is known, a small distance needs no closer look.
FunctionAnswer ask(NoiseTest& test, const std::shared_ptr<Reference>& reference, const FunctionQuestion& question) {
  const auto is_source_precise = [&] { return std::ranges::any_of(question.targets, is_precise); };
  const bool is_near = is_within(policy::kCloserLookShare, question.targets, test.exact());
  if (!is_near) question.run_source_at_fp64();
  const bool rounds = has_fp16(reference->experiment().function());
  const bool looks_closer = !rounds || (is_near ? reference->is_informed() : is_source_precise());
  const bool has_second_look = rounds && (is_near || !looks_closer);

  FunctionAnswer answer{looks_closer && passes(test, question, Look::kCloser, !has_second_look), reference,
                        test.exact()};
  if (!answer.is_same && has_second_look) {
    if (looks_closer && is_source_precise()) answer.differences = test.outputs();
    answer.is_same = passes(test, question, Look::kDeclared);
  }
  answer.outputs = test.outputs();
  if (answer.is_same && !is_within(policy::kDefaultBudget, question.targets, test.exact()))
    answer.doubts = compare_within_budget(question.targets, test.exact(), {});
  return answer;
}

}  // namespace

std::optional<FunctionAnswer> screen_function(const FunctionQuestion& question, const Steps& on_trial) try {
  Reference& reference = *question.reference;
  const Precision precision = reference.shipped().precision_on_trial();
  const bool is_plain = !reference.is_lossy() && precision == Precision::kDeclared;
  const bool is_wide = is_plain && !has_fp16(reference.shipped().function());
  const Steps wide = is_wide ? on_trial : reference.run(Work::kScreen, Precision::kFp32, question.inputs);
  if (!is_within(policy::kCloserLookShare, question.targets, wide)) return std::nullopt;
  const auto rounded = [&] {
    return is_plain ? on_trial
                    : reference.run(Work::kScreen, Precision::kDeclared, question.inputs, reference.noise(0, 1).get());
  };
  const auto is_equal = [&](const Target& each) {
    return error_share(each, each.in(wide)) <= policy::kRepeatableShare;
  };
  if (!std::ranges::all_of(question.targets, is_equal) && !is_within_rounding(question.targets, wide, rounded()))
    return std::nullopt;
  return FunctionAnswer{true, question.reference, wide};
} catch (const Error&) {
  return std::nullopt;
}

FunctionAnswer is_same_function(const FunctionQuestion& question) {
  NoiseTest undone(*question.reference, question.inputs, question.targets);
  // Undoing leads away from a source that is itself compressed.
  if (const std::shared_ptr<Reference> as_compressed = question.reference->as_compressed()) {
    NoiseTest plain(*as_compressed, question.inputs, question.targets);
    if (squared_distance(question.targets, plain.exact()) <= squared_distance(question.targets, undone.exact())) {
      FunctionAnswer answer = ask(plain, as_compressed, question);
      answer.differences.clear();  // Its integer kernels round in their own way.
      if (answer.is_same) return answer;
    }
  }
  return ask(undone, question.reference, question);
}

}  // namespace milrun::golden
