#include "golden/verdict/trials.h"

#include <utility>

#include "golden/experiment/samples.h"
#include "golden/lint/edges.h"
#include "golden/verdict/preprocessing.h"

namespace milrun::golden {
namespace {

void measure(const Experiment& experiment, const Judgement& judgement, const std::string& name,
             const MetricOptions& options, Measures& measures) {
  ++measures.samples;
  merge_metrics(measures.metrics,
                measure_sample(experiment.function(), name, judgement.targets, judgement.declared, options));
}

Trials judge_one(Experiment& experiment, const Steps& inputs, const JudgeOptions& options,
                 const MetricOptions& metrics) {
  Trials trials{judge_with_preprocessing(experiment, inputs, options), 1};
  add_warnings(trials.warnings, trials.decisive.warnings);
  measure(experiment, trials.decisive, "the inputs", metrics, trials.measures);
  return trials;
}

// For a source that refuses every drawn sample, as when its inputs' shapes must agree in a way that the model does not
// say.
Trials judge_examples(Experiment& experiment, const JudgeOptions& options, const MetricOptions& metrics,
                      const std::vector<Finding>& refusals) {
  const std::vector<Feature>& features = experiment.function().interface.inputs;
  const std::vector<Tensor> examples =
      experiment.source() != nullptr ? experiment.source()->example_inputs() : std::vector<Tensor>();
  if (examples.size() != features.size() || examples.empty())
    throw Undecided({.rule = Rule::kSourceRefusesAllDrawn, .causes = refusals});
  Features inputs;
  for (size_t i = 0; i < features.size(); ++i) inputs.push_back({features[i].name, examples[i]});
  Trials trials = judge_one(experiment, {inputs}, options, metrics);
  trials.warnings.insert(trials.warnings.begin(), {Rule::kOnlyTracedInputs});
  return trials;
}

class DrawnTrials {
 public:
  DrawnTrials(Experiment& experiment, const JudgeOptions& options, const MetricOptions& metrics)
      : experiment_(experiment), options_(options), metrics_(metrics) {}

  Trials judge() && {
    for (const Sample& sample : draw_samples(experiment_.function(), experiment_.source(), experiment_.seed())) {
      std::optional<Judgement> judgement = try_to_judge(sample);
      if (judgement && decides(sample, std::move(*judgement))) return std::move(trials_);
    }
    if (!has_passed_ && undecided_) throw Undecided(*undecided_);
    if (!has_passed_) return judge_examples(experiment_, options_, metrics_, first_refusal_);
    trials_.decisive.summary.facts.push_back({"drawn_sets", trials_.count});
    return std::move(trials_);
  }

 private:
  std::optional<Judgement> try_to_judge(const Sample& sample) {
    const auto refused = [&](const std::string& message) {
      add_warnings(trials_.warnings, {{Rule::kSourceRefusesDrawn, {{"inputs", sample.description}}}});
      if (first_refusal_.empty()) first_refusal_.push_back({Rule::kSourceRefusesInputs, {{"message", message}}});
    };
    try {
      Judgement judgement = judge_with_preprocessing(experiment_, sample.inputs, options_);
      // A model has no way to say that an axis of one input goes with another axis of the next.
      const bool may_not_fit = judgement.stuck_at != nullptr && sample.may_not_fit_together &&
                               !judgement.summary.get<bool>("source_takes_it");
      if (!may_not_fit) return judgement;
      if (experiment_.source() != nullptr) refused(judgement.summary.get<std::string>("message"));
    } catch (const SourceRefusal& error) {
      refused(error.what());
    } catch (const Undecided& undecided) {
      if (undecided.reason.rule != Rule::kNothingCompared) throw;
      undecided_ = undecided.reason;
    }
    return std::nullopt;
  }

  bool decides(const Sample& sample, Judgement judgement) {
    const Facts drawn{{"inputs", sample.description}};
    ++trials_.count;
    if (sample.is_typical) {
      measure(experiment_, judgement, sample.description, metrics_, trials_.measures);
    } else {
      std::erase_if(judgement.warnings, [](const Finding& warning) {
        return warning.rule == Rule::kHiddenOverflow || warning.rule == Rule::kTiesMatter ||
               warning.rule == Rule::kSumNearLimit || warning.rule == Rule::kCannotTell ||
               warning.rule == Rule::kScoresAreNoProbabilities;
      });
    }
    (trials_.count == 1 ? add_warnings : merge_warnings)(trials_.warnings, judgement.warnings);
    if (is_fault(experiment_, judgement) || (sample.is_typical && judgement.kind != Kind::kNone)) {
      judgement.hints.push_back({Rule::kFromDrawnInputs, drawn});
      if (has_passed_) trials_.others.push_back(std::move(trials_.decisive));
      trials_.decisive = std::move(judgement);
      return true;
    }
    if (judgement.kind != Kind::kNone) {
      trials_.warnings.push_back({.rule = Rule::kFailsOnUnusualInputs, .facts = drawn, .causes = {judgement.summary}});
    } else if (!std::exchange(has_passed_, true) ||
               (sample.is_typical && ties_in(judgement) > ties_in(trials_.decisive))) {
      trials_.decisive = std::move(judgement);
    }
    return false;
  }

  static int64_t ties_in(const Judgement& pass) {
    return pass.summary.has("ties") ? pass.summary.get<int64_t>("ties") : 0;
  }

  Experiment& experiment_;
  const JudgeOptions& options_;
  const MetricOptions& metrics_;
  Trials trials_;
  bool has_passed_ = false;
  std::optional<Finding> undecided_;
  std::vector<Finding> first_refusal_;
};

}  // namespace

bool is_fault(const Experiment& experiment, const Judgement& judgement) {
  if (judgement.stuck_at != nullptr || judgement.summary.rule == Rule::kWrongPreprocessing) return true;
  return experiment.source() != nullptr && (judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape);
}

Trials judge_samples(Experiment& experiment, const Steps& inputs, const JudgeOptions& options,
                     const MetricOptions& metrics) {
  return inputs.empty() ? DrawnTrials(experiment, options, metrics).judge()
                        : judge_one(experiment, inputs, options, metrics);
}

}  // namespace milrun::golden
