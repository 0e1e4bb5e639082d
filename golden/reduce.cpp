#include "golden/reduce.h"

#include <cmath>

#include "golden/locate/reduction.h"
#include "golden/report/rules.h"

namespace milrun::golden {
namespace {

// Judges a candidate as its case folder will be judged, and keeps it.
bool fails_alike(std::shared_ptr<const Program> program, Steps inputs, Steps expected, ParityOptions options,
                 Reduction& result) {
  options.run.plan.function.clear();
  if (result.original.kind != Kind::kKernel) options.oracle = nullptr;
  options.check_ops = options.oracle != nullptr;
  ExpectedOutputs saved(expected);
  Report report = check_parity(program, &saved, inputs, options);
  if (report.summary.rule == Rule::kLimitReached) throw LimitReached(sentence(report.summary));
  result = {std::move(result.original), std::move(program), std::move(inputs), std::move(expected), std::move(report)};
  return result.report.kind == result.original.kind;
}

Steps whole_expected(Experiment& experiment, const Judgement& judgement) {
  if (judgement.targets.empty() && experiment.source() != nullptr)
    return experiment.run_source(judgement.source_inputs);
  Steps expected(judgement.inputs.size());
  for (const Target& target : judgement.targets) expected[target.step].push_back({target.name, target.expected});
  return expected;
}

}  // namespace

Reduction reduce(const std::shared_ptr<const Program>& program, SourceModel* source, const Steps& inputs,
                 const ParityOptions& options) {
  ParityOptions unhurried = options;
  unhurried.time_limit = INFINITY;
  Reduction result{.original = check_parity(program, source, inputs, unhurried)};
  if (result.original.verdict != Verdict::kFail) return result;
  require(result.original.is_of_one_sample || result.original.kind == Kind::kKernel,
          "no run shows this failure, so there is nothing to cut out: ", sentence(result.original.summary));
  Experiment experiment(program, source, options.run, options.progress);
  const Judgement judgement = judge(experiment, {.inputs = result.original.inputs}, options.judge);

  const auto part_fails_alike = [&](const Slice& part, const Tensor& expected) {
    const NamedDatum output{part.program->function().interface.outputs[0].name,
                            expected.as(is_float(expected.dtype()) ? kFp32 : expected.dtype())};
    return fails_alike(part.program, {part.inputs}, {{output}}, options, result);
  };
  const std::string culprit = result.original.diagnosis.culprit;
  if (!judgement.targets.empty() &&
      find_failing_part(Traces(judgement), result.original.kind, culprit, part_fails_alike))
    return result;

  Program whole{{experiment.function()}};
  whole.functions[0].name = whole.default_function;
  const bool repeats = fails_alike(std::make_shared<const Program>(std::move(whole)), result.original.inputs,
                                   whole_expected(experiment, judgement), options, result);
  require(repeats, "the failure does not repeat against saved outputs, so no case was written: ",
          sentence(result.report.summary));
  return result;
}

}  // namespace milrun::golden
