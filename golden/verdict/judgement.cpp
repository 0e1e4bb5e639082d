#include "golden/verdict/judgement.h"

#include <cmath>

namespace milrun::golden {

Finding about(const OutputReport& output, Rule rule, const Facts& facts) {
  return Finding{rule, {{"output", output.name}, {"step", output.step}}}.with(facts);
}

Facts scale_needed(const Target& target, const OutputReport& output, const Criteria& criteria) {
  if (!has_chance_scale(target) || criteria.tolerance || !std::isfinite(output.max_abs_error / criteria.budget))
    return {};
  return {{"needed_scale", output.max_abs_error / criteria.budget}};
}

void Judgement::fail(Finding why) {
  kind = kind_of(why);
  summary = std::move(why);
}

void Judgement::fail_by_outputs(const Finding& why) {
  for (size_t t = 0; t < outputs.size(); ++t) {
    const OutputReport& wrong = outputs[t];
    if (wrong.ok) continue;
    const Finding own = about(wrong, why.rule,
                              {{"differing", wrong.differing},
                               {"compared", wrong.compared},
                               {"error", wrong.error},
                               {"is_finite", std::isfinite(wrong.max_abs_error)},
                               {"is_discrete", targets[t].is_discrete()}})
                            .with(scale_needed(targets[t], wrong, criteria))
                            .with(why.facts);
    kind == Kind::kNone ? fail(own) : findings.push_back(own);
  }
}

bool has_default_shapes(const Function& function, const Steps& inputs) {
  const auto is_default = [](const Feature& feature, const NamedDatum& input) {
    return !feature.is_flexible() || feature.shape == input.tensor().shape();
  };
  return std::ranges::all_of(
      inputs, [&](const Features& step) { return std::ranges::equal(function.interface.inputs, step, is_default); });
}

std::vector<Target> targets_for(const Function& function, const Steps& outputs, const Steps& expected) {
  std::vector<Target> targets = pair_outputs(outputs, expected);
  for (Target& target : targets) {
    // The dark parts of a picture are of the same kind as the bright ones.
    if (function.interface.outputs[target.output].kind == Feature::Kind::kImage)
      target.scales = std::make_shared<Scales>(target.expected.to_vector());
  }
  return targets;
}

Steps inputs_for_source(const Experiment& experiment, Steps inputs, const ColourMaps& maps) {
  const Function& function = experiment.function();
  if (experiment.source() == nullptr || experiment.source()->takes_pixels()) return inputs;
  for (Features& step : inputs) {
    for (size_t i = 0; i < step.size(); ++i) {
      const Feature& feature = function.interface.inputs[i];
      if (feature.kind != Feature::Kind::kImage || step[i].tensor().rank() != 4) continue;
      const ColourMap map =
          maps.contains(feature.name) ? maps.at(feature.name) : ColourMap::of_model(function, feature);
      step[i].datum = map.apply(step[i].tensor(), feature.color_space);
    }
  }
  return inputs;
}

}  // namespace milrun::golden
