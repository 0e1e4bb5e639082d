#include "golden/locate/mistakes.h"

#include <cmath>
#include <numeric>

#include "golden/experiment/samples.h"
#include "golden/lint/edges.h"
#include "golden/verdict/run_watch.h"
#include "kernels/reference/array.h"

namespace milrun::golden {
namespace {

// The largest error of `outputs` against `expected`, as a share of its scale. A few whole numbers may differ by ties.
double gap_between(const Steps& outputs, const Steps& expected) try {
  double largest = 0;
  for (const Target& target : pair_outputs(outputs, expected)) {
    const OutputReport output = compare_within_budget(target, target.in(outputs), {});
    const bool by_ties =
        target.is_discrete() && output.compared > policy::kUsualTies && are_few(output.differing, output.compared);
    largest = std::max(largest, by_ties ? 0 : error_share(target, target.in(outputs)));
  }
  return largest;
} catch (const OutputCountMismatch&) {
  return INFINITY;
}

// Whether a step before it changes what a step gives. A running maximum shows that only after larger inputs.
bool remembers(Experiment& experiment, const Features& step) try {
  Features larger = step;
  for (NamedDatum& input : larger) {
    if (!is_float(input.tensor().dtype())) continue;
    std::vector<double> values = input.tensor().to_vector();
    for (double& value : values) value *= 2;
    input.datum = Tensor::of(input.tensor().dtype(), input.tensor().shape(), values);
  }
  const Steps twice = experiment.run_source({step, step});
  return gap_between({twice[1]}, {twice[0]}) > policy::kRepeatableShare ||
         gap_between({experiment.run_source({larger, step})[1]}, {twice[0]}) > policy::kRepeatableShare;
} catch (const SourceRefusal&) {
  return false;
}

// Whether it makes a difference to a trace that it gets each input by its name, as an app would give it.
bool names_matter(Experiment& experiment, const Features& step, const Names& parameters) try {
  Features by_name;
  for (size_t i = 0; i < step.size(); ++i) {
    const NamedDatum* named = find_feature(step, parameters[i]);
    if (named == nullptr) return false;
    by_name.push_back({step[i].name, named->datum});
  }
  return gap_between(experiment.run_source({by_name}), experiment.run_source({step})) > policy::kRepeatableShare;
} catch (const SourceRefusal&) {
  return true;
}

// The order of axes that makes `actual` what the source gives, if there is one.
std::optional<std::vector<int64_t>> transposing_order(const Target& target, const Tensor& actual, double budget) {
  const Shape& shape = target.expected.shape();
  const int rank = actual.rank();
  if (shape.rank() != rank || actual.dtype() == kString) return {};
  if (std::ranges::count_if(shape, [](int64_t size) { return size > 1; }) < 2) return {};
  const std::vector<double> values = actual.to_vector();
  const ref::In ours(values.data(), actual.shape());
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  while (std::ranges::next_permutation(order).found) {
    bool fits =
        std::ranges::equal(order, shape, {}, [&](int64_t axis) { return actual.shape()[static_cast<int>(axis)]; });
    for (int64_t i = 0; fits && i < actual.count(); ++i) {
      const Index theirs = unravel(i, shape);
      Index index = theirs;
      for (int axis = 0; axis < rank; ++axis) index[static_cast<int>(order[axis])] = theirs[axis];
      fits = distance(ours[index], target.expected.at(i)) <= (target.is_discrete() ? 0 : budget * target.scales->of(i));
    }
    if (fits) return order;
  }
  return {};
}

class MistakeSearch {
 public:
  MistakeSearch(Experiment& experiment, const Judgement& judgement, const ColourMaps& maps, Diagnosis& diagnosis)
      : experiment_(experiment),
        function_(experiment.function()),
        judgement_(judgement),
        maps_(maps),
        diagnosis_(diagnosis) {
    for (const Target& target : judgement.targets)
      error_ = std::max(error_, error_share(target, target.in(judgement.declared)));
    if (judgement.targets.empty()) error_ = INFINITY;
  }

  std::optional<Finding> find() {
    if (judgement_.stuck_at != nullptr && !judgement_.summary.get<bool>("source_takes_it")) return {};
    const SourceClues clues = experiment_.source()->clues();
    hint_at_transposes();
    if (judgement_.stuck_at == nullptr) {
      if (auto found = find_lost_state(clues)) return found;
      if (auto found = find_misnamed(clues)) return found;
      // No op can be blamed while the two sides start from different states.
      if (const Names filled = filled_buffers(experiment_); !filled.empty() && judgement_.kind == Kind::kLogic)
        return Finding{Rule::kStateStartsOtherwise, {{"buffers", filled}}};
      if (gives_the_programs(experiment_.run_source_in_training_mode(judgement_.source_inputs)))
        return Finding{Rule::kTracedInTraining};
    }
    return find_frozen();
  }

 private:
  bool gives_the_programs(const std::optional<Steps>& outputs) const {
    if (!outputs || judgement_.stuck_at != nullptr) return !outputs && judgement_.stuck_at != nullptr;
    const double gap = gap_between(judgement_.declared, *outputs);
    return gap <= policy::kDefaultBudget && gap <= policy::kMostErrorLeft * error_;
  }

  void hint_at_transposes() {
    for (size_t t = 0; t < judgement_.outputs.size(); ++t) {
      const Target& target = judgement_.targets[t];
      if (judgement_.outputs[t].ok || target.step > 0) continue;
      const double allowed = std::min(policy::kDefaultBudget, policy::kMostErrorLeft * error_);
      if (const auto order = transposing_order(target, target.in(judgement_.declared), allowed))
        diagnosis_.hints.push_back({Rule::kOnlyTransposed, {{"output", target.name}, {"step", 0}, {"order", *order}}});
    }
  }

  std::optional<Finding> find_lost_state(const SourceClues& clues) const {
    if (clues.written_buffers.empty() || !function_.interface.states.empty() || judgement_.inputs.size() == 1)
      return {};
    Steps afresh;
    for (const Features& step : judgement_.source_inputs) afresh.push_back(experiment_.run_source({step})[0]);
    if (!gives_the_programs(afresh)) return {};
    return Finding{Rule::kStateLeftOut, {{"buffers", clues.written_buffers}}};
  }

  // The converter goes by position.
  std::optional<Finding> find_misnamed(const SourceClues& clues) const try {
    std::optional<Finding> misnamed = misnamed_inputs(function_, clues);
    if (!misnamed || !clues.binds_by_name) return {};
    Steps by_position = judgement_.source_inputs;
    for (Features& step : by_position) {
      for (size_t i = 0; i < step.size(); ++i) step[i].name = clues.parameters[i];
    }
    return gives_the_programs(experiment_.run_source(by_position)) ? misnamed : std::nullopt;
  } catch (const SourceRefusal&) {
    return {};
  }

  // A trace that was made with other inputs should give what the source does.
  std::optional<Finding> find_frozen() {
    std::optional<Finding> likely;
    const Names unread = unread_inputs(function_);
    int tries = 0;
    for (const Sample& sample : draw_samples(function_, experiment_.source(), ~experiment_.seed())) {
      if (!has_default_shapes(function_, sample.inputs)) continue;
      if (++tries > policy::kMostRetraces) break;
      const Features example = inputs_for_source(experiment_, {sample.inputs[0]}, maps_)[0];
      const std::optional<Retrace> retrace = experiment_.run_source_as_traced_with(example, judgement_.source_inputs);
      if (!retrace) break;
      if (!retrace->outputs || !gives_the_sources(*retrace->outputs)) {
        const Facts facts{{"file", retrace->frozen_at.file}, {"line", retrace->frozen_at.line}, {"unread", unread}};
        if (!unread.empty() || gives_the_programs(retrace->outputs)) return Finding{Rule::kFrozenByTracing, facts};
        likely = {Rule::kMayBeFrozen, facts};
      }
      if (retrace->frozen_at.file.empty()) break;  // No value was read, so other values change nothing.
    }
    if (likely) diagnosis_.hints.push_back(*likely);
    return {};
  }

  bool gives_the_sources(const Steps& outputs) {
    if (expected_.empty()) expected_ = experiment_.run_source(judgement_.source_inputs);
    // A trace gives a dictionary's values without their names.
    const auto nameless = [](Steps steps) {
      for (Features& step : steps) {
        for (size_t i = 0; i < step.size(); ++i) step[i].name = str(i);
      }
      return steps;
    };
    return outputs[0].size() == expected_[0].size() &&
           gap_between(nameless(outputs), nameless(expected_)) <=
               std::min(policy::kDefaultBudget, policy::kMostErrorLeft * error_);
  }

  Experiment& experiment_;
  const Function& function_;
  const Judgement& judgement_;
  const ColourMaps& maps_;
  Diagnosis& diagnosis_;
  double error_ = 0;
  Steps expected_;
};

}  // namespace

std::optional<Finding> misnamed_inputs(const Function& function, const SourceClues& clues) {
  Names names;
  for (const Feature& feature : function.interface.inputs) names.push_back(feature.name);
  if (names.size() > clues.parameters.size()) return {};
  const Names places(clues.parameters.begin(), clues.parameters.begin() + std::ssize(names));
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != places[i] && std::ranges::count(clues.parameters, names[i]) > 0)
      return Finding{Rule::kMisnamedInputs, {{"inputs", names}, {"parameters", places}}};
  }
  return {};
}

std::vector<Finding> capture_mistakes(Experiment& experiment, const Judgement& judgement) {
  if (judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape) return {};
  const SourceClues clues = experiment.source()->clues();
  const Features& step = judgement.source_inputs[0];
  std::vector<Finding> mistakes;
  const std::optional<Finding> misnamed = misnamed_inputs(experiment.function(), clues);
  if (misnamed && !clues.binds_by_name && names_matter(experiment, step, clues.parameters))
    mistakes.push_back(*misnamed);
  if (!clues.training_op.empty()) {
    mistakes.push_back({Rule::kTracedInTraining, {{"source_op", clues.training_op}}});
  } else if (!clues.written_buffers.empty() && experiment.function().interface.states.empty() &&
             remembers(experiment, step)) {
    mistakes.push_back({Rule::kStateLeftOut, {{"buffers", clues.written_buffers}}});
  }
  return mistakes;
}

Names filled_buffers(Experiment& experiment) {
  if (experiment.function().interface.states.empty()) return {};
  const Names written = experiment.source()->clues().written_buffers;
  Names filled;
  for (const NamedDatum& buffer : written.empty() ? Features() : experiment.source_weights()) {
    if (std::ranges::count(written, buffer.name) > 0 && survey_of(buffer.tensor()).peak > 0)
      filled.push_back(buffer.name);
  }
  return filled;
}

bool find_mistake(Experiment& experiment, const Judgement& judgement, const ColourMaps& maps, Diagnosis& diagnosis) {
  diagnosis.mistake = MistakeSearch(experiment, judgement, maps, diagnosis).find();
  return diagnosis.mistake.has_value();
}

}  // namespace milrun::golden
