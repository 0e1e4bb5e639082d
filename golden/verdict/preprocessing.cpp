#include "golden/verdict/preprocessing.h"

namespace milrun::golden {
namespace {

struct Mismatch {
  ColourFit fit = ColourFit::kSame;
  Finding finding;
};

Mismatch worst_mismatch(const Function& function, const ColourMaps& maps) {
  Mismatch worst;
  for (const auto& [name, map] : maps) {
    const Feature& image = input_feature(function, name);
    const ColourMap own = ColourMap::of_model(function, image);
    const ColourFit fit = compare_maps(own, map);
    if (fit <= worst.fit) continue;
    const Rule rule = fit == ColourFit::kWrong ? Rule::kWrongPreprocessing : Rule::kCoarsePreprocessing;
    worst = {fit, Finding{rule,
                          {{"input", name},
                           {"shape", image.shape.value_or(Shape())},
                           {"is_fp16", image.color_space == ColorSpace::kGrayscaleFp16}}}
                      .with(image_type_facts(own, ""))
                      .with(image_type_facts(map, "right_"))};
  }
  return worst;
}

bool is_wrong_function(const Judgement& judgement) {
  return judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape;
}

// Puts the source's outputs behind its own preprocessing in the place of those behind the model's.
void compare_end_to_end(Experiment& experiment, const Sample& sample, const JudgeOptions& options,
                        Judgement& judgement) {
  judgement.source_inputs = inputs_for_source(experiment, judgement.inputs, options.colour_maps);
  judgement.targets =
      targets_for(experiment.function(), judgement.declared, experiment.run_source(judgement.source_inputs));
  judgement.metrics =
      measure_sample(experiment.function(), sample, judgement.targets, judgement.declared, options.metrics);
  const std::vector<OutputReport> before = std::move(judgement.outputs);
  judgement.outputs = compare_within_budget(judgement.targets, judgement.declared, judgement.criteria);
  for (size_t t = 0; t < before.size(); ++t) {
    judgement.outputs[t].noise_ratio = before[t].noise_ratio;
    judgement.outputs[t].smallest_fault = before[t].smallest_fault;
  }
}

// An approximation moves floats a little, so it may turn a few near ties.
bool bears_approximation(Judgement& judgement) {
  for (size_t t = 0; t < judgement.outputs.size(); ++t) {
    OutputReport& output = judgement.outputs[t];
    if (judgement.targets[t].is_discrete() && output.compared > 0 && are_few(output.differing, output.compared))
      count_as_ties(output);
  }
  return all_ok(judgement.outputs);
}

Judgement judge_mismatch(Experiment& experiment, const Sample& sample, const JudgeOptions& options, Mismatch mismatch) {
  JudgeOptions as_the_model_does = options;
  for (auto& [name, map] : as_the_model_does.colour_maps) {
    const bool channels_last = map.channels_last;
    const ColourMap own = ColourMap::of_model(experiment.function(), input_feature(experiment.function(), name));
    if (own.bias.size() == map.bias.size()) map = {own.weights, own.bias, channels_last};
  }
  Judgement judgement = judge(experiment, sample, as_the_model_does);
  if (is_wrong_function(judgement)) {
    // The rest of the preprocessing may be among the model's own ops.
    Judgement whole = judge(experiment, sample, options);
    if (!is_wrong_function(whole)) return whole;
    if (mismatch.fit == ColourFit::kWrong)
      judgement.findings.push_back({.rule = Rule::kPreprocessingDiffers, .causes = {mismatch.finding}});
    return judgement;
  }
  if (mismatch.fit == ColourFit::kApproximate && judgement.kind != Kind::kNone) return judgement;
  if (judgement.depth == Depth::kNone) return judgement;

  compare_end_to_end(experiment, sample, options, judgement);
  const bool passes = mismatch.fit == ColourFit::kApproximate && bears_approximation(judgement);
  const double error = std::ranges::max(judgement.outputs, {}, &OutputReport::error).error;
  if (passes) {
    judgement.summary.set({"error", error});
    judgement.summary.set({"is_approximate", true});
  } else if (mismatch.fit == ColourFit::kApproximate) {
    judgement.fail_by_outputs(mismatch.finding.with({{"budget", judgement.criteria.budget}}));
  } else {
    judgement.fail(mismatch.finding.with({{"error", error}, {"budget", judgement.criteria.budget}}));
  }
  return judgement;
}

}  // namespace

Judgement judge_with_preprocessing(Experiment& experiment, const Sample& sample, const JudgeOptions& options) {
  const Function& function = experiment.function();
  const Mismatch mismatch = worst_mismatch(function, options.colour_maps);
  Judgement judgement = mismatch.fit == ColourFit::kSame ? judge(experiment, sample, options)
                                                         : judge_mismatch(experiment, sample, options, mismatch);
  if (judgement.kind != Kind::kNone || experiment.source() == nullptr || experiment.source()->takes_pixels())
    return judgement;
  for (const Feature& feature : function.interface.inputs) {
    if (feature.kind != Feature::Kind::kImage || options.colour_maps.contains(feature.name)) continue;
    judgement.hints.push_back(Finding{Rule::kPreprocessingTrusted, {{"input", feature.name}}}.with(
        image_type_facts(ColourMap::of_model(function, feature), "")));
  }
  return judgement;
}

}  // namespace milrun::golden
