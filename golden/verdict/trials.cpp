#include "golden/verdict/trials.h"

#include <utility>

#include "golden/experiment/samples.h"

namespace milrun::golden {
namespace {

void add_warnings(Trials& trials, const std::vector<Finding>& warnings) {
  for (const Finding& warning : warnings) {
    const auto is_same = [&](const Finding& other) {
      return warning.op.empty() ? other == warning : other.op == warning.op && other.rule == warning.rule;
    };
    if (std::ranges::none_of(trials.warnings, is_same)) trials.warnings.push_back(warning);
  }
}

Trials judge_one(Experiment& experiment, const Steps& inputs, const JudgeOptions& options) {
  Trials trials{judge(experiment, inputs, options), 1};
  add_warnings(trials, trials.decisive.warnings);
  return trials;
}

// For a source that refuses every drawn sample, as when its inputs' shapes must agree in a way that the model does not
// say.
Trials judge_examples(Experiment& experiment, const JudgeOptions& options, const std::vector<Finding>& refusals) {
  const std::vector<Feature>& features = experiment.function().interface.inputs;
  const std::vector<Tensor> examples =
      experiment.source() != nullptr ? experiment.source()->example_inputs() : std::vector<Tensor>();
  if (examples.size() != features.size() || examples.empty())
    throw Undecided({.rule = Rule::kSourceRefusesAllDrawn, .causes = refusals});
  Features inputs;
  for (size_t i = 0; i < features.size(); ++i) inputs.push_back({features[i].name, examples[i]});
  Trials trials = judge_one(experiment, {inputs}, options);
  trials.warnings.insert(trials.warnings.begin(), {Rule::kOnlyTracedInputs});
  return trials;
}

Trials judge_drawn(Experiment& experiment, const JudgeOptions& options) {
  Trials trials;
  bool has_passed = false;
  std::vector<Finding> first_refusal;
  for (const Sample& sample : draw_samples(experiment.function(), experiment.source(), experiment.seed())) {
    const Facts drawn{{"inputs", sample.description}};
    Judgement judgement;
    try {
      judgement = judge(experiment, sample.inputs, options);
    } catch (const SourceRefusal& error) {
      add_warnings(trials, {{Rule::kSourceRefusesDrawn, drawn}});
      if (first_refusal.empty()) first_refusal.push_back({Rule::kSourceRefusesInputs, {{"message", error.what()}}});
      continue;
    }
    ++trials.count;
    add_warnings(trials, judgement.warnings);
    const bool is_wrong_function =
        experiment.source() != nullptr && (judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape);
    if (is_wrong_function || (sample.is_typical && judgement.kind != Kind::kNone)) {
      trials.hints.push_back({Rule::kFromDrawnInputs, drawn});
      trials.decisive = std::move(judgement);
      return trials;
    }
    if (judgement.kind != Kind::kNone) {
      add_warnings(trials, {{.rule = Rule::kFailsOnUnusualInputs, .facts = drawn, .causes = {judgement.summary}}});
    } else if (!std::exchange(has_passed, true)) {
      trials.decisive = std::move(judgement);
    }
  }
  if (!has_passed) return judge_examples(experiment, options, first_refusal);
  trials.decisive.summary.facts.push_back({"drawn_sets", trials.count});
  return trials;
}

}  // namespace

Trials judge_samples(Experiment& experiment, const Steps& inputs, const JudgeOptions& options) {
  return inputs.empty() ? judge_drawn(experiment, options) : judge_one(experiment, inputs, options);
}

}  // namespace milrun::golden
