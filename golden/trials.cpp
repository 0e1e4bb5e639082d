#include "golden/trials.h"

#include <cmath>
#include <set>

#include "golden/lint/edges.h"
#include "golden/locate/mistakes.h"
#include "golden/verdict/preprocessing.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

Tensor pixels_of(const Feature& feature, const Tensor& image) {
  const bool is_one_picture =
      has_8_bit_pixels(feature) && image.rank() == 4 && image.shape()[0] == 1 && image.count() > 0;
  return is_one_picture ? pixels_from_tensor(image, feature.color_space) : Tensor();
}

Tensor thumbnail_of(const Function& function, const Features& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor pixels = pixels_of(function.interface.inputs[i], inputs[i].tensor());
    if (!pixels.defined()) continue;
    const int64_t longest = std::max({pixels.shape()[0], pixels.shape()[1], policy::kThumbnailSide});
    const auto side = [&](int axis) {
      return std::max<int64_t>(1, pixels.shape()[axis] * policy::kThumbnailSide / longest);
    };
    return fit_pixels(pixels, side(0), side(1), Fit::kStretch);
  }
  return {};
}

SampleResult result_of(const Sample& sample, const Judgement& judgement) {
  SampleResult result{sample.name, sample.provenance, judgement.depth, judgement.findings};
  if (judgement.kind != Kind::kNone) {
    result.findings.insert(result.findings.begin(), judgement.summary);
  } else if (judgement.depth >= Depth::kScreened) {
    result.margin = judgement.summary;
  }
  result.is_compressed = judgement.is_compressed;
  result.metrics = judgement.metrics;
  for (const auto& [name, peak] : judgement.few_floats) result.small_outputs.push_back({name, peak});
  result.error = judgement.kind == Kind::kShape ? INFINITY : 0;
  for (size_t t = 0; t < judgement.outputs.size() && judgement.kind != Kind::kShape; ++t) {
    const OutputReport& output = judgement.outputs[t];
    const Target& target = judgement.targets[t];
    const double changed =
        times_over(static_cast<double>(output.differing + output.ties), static_cast<double>(output.compared));
    result.compared += output.compared;
    if (has_chance_scale(target)) {
      result.small_outputs.push_back({target.name, target.scales->of_group(0), output.max_abs_error});
    } else {
      result.error = std::max(result.error, target.is_discrete() ? changed : output.error);
    }
  }
  return result;
}

bool shows_wrong_function(const Finding& finding) {
  return finding.rule == Rule::kWrongFunction || kind_of(finding) == Kind::kShape;
}

}  // namespace

Trials::Trials(Experiment& experiment, const JudgeOptions& judging, const TrialOptions& options)
    : experiment_(experiment), judging_(judging), options_(options) {
  judging_.kept_reference = &reference_;
  results.push_back({.findings = options.known});
  add_warnings(results[0].findings, model_findings(*experiment.program(), experiment.function()));
  if (options.only_given) std::erase_if(results[0].findings, shows_wrong_function);
}

void Trials::run(const Steps& inputs, const std::function<void(int64_t)>& on_item) try {
  SampleReader reader(experiment_.function(), experiment_.source(), inputs, options_.data, options_.fit,
                      experiment_.seed());
  for (;;) {
    if (options_.data.next) on_item(reader.items_read());
    std::optional<Sample> sample = reader.next();
    experiment_.set_screening(sample && sample->provenance == Provenance::kData);
    if (!sample) break;
    if (sample->provenance != Provenance::kProbe || !(options_.only_given || options_.only_measures))
      take(std::move(*sample));
  }
  for (const Sample& variation : options_.variations) {
    for (Sample& sample : accept_sample(experiment_.function(), variation, options_.fit)) take(std::move(sample));
  }
  if (inputs.empty() && !options_.data.next) try_the_sources_example();
  // A screen lets a small difference pass. If there is one, it shows best here.
  const std::optional<size_t> position = furthest_position();
  if (position && reference_->is_informed() && furthest()->gap > policy::kRepeatableShare) deepen(*position);
} catch (...) {
  take_as_interrupt();
}

void Trials::take_as_interrupt() {
  const std::exception_ptr thrown = std::current_exception();
  if (!options_.data.next || !options_.is_interrupt || !options_.is_interrupt(thrown)) std::rethrow_exception(thrown);
  add({Rule::kInterrupted});
}

void Trials::take(Sample sample) {
  if (sample.problem)
    return results.push_back({.name = sample.name, .provenance = sample.provenance, .findings = {*sample.problem}});
  const bool is_probe = sample.provenance == Provenance::kProbe;
  if (usual_inputs_.empty() && !is_probe) usual_inputs_ = sample.inputs[0];
  const bool is_one_of_many = sample.provenance == Provenance::kData || sample.provenance == Provenance::kVaried;
  Depth depth = is_probe || is_one_of_many ? Depth::kScreened : Depth::kFull;
  // After a wrong function only a wrong shape is graver, and one run shows that.
  if (options_.only_measures || is_wrong_function_) depth = Depth::kMeasured;
  const SourceModel* source = experiment_.source();
  const bool has_live_source = source != nullptr && !source->is_recording();
  if (is_probe && has_live_source && !has_filled_buffers_) has_filled_buffers_ = !filled_buffers(experiment_).empty();
  if (is_probe && (!has_live_source || has_filled_buffers_ == true)) depth = Depth::kNone;

  Judgement judgement;
  SampleResult result = examine(sample, depth, judgement);
  if (is_probe) doubt_probe(result);
  is_wrong_function_ |= std::ranges::count(result.findings, Rule::kWrongFunction, &Finding::rule) > 0;
  const size_t position = results.size();
  results.push_back(std::move(result));
  if (judgement.inputs.empty()) return;
  if (sample.provenance == Provenance::kData)
    thumbnails[position] = thumbnail_of(experiment_.function(), judgement.inputs[0]);
  kept_[position] = {std::move(sample), std::move(judgement)};
  forget_the_lesser();
}

SampleResult Trials::examine(const Sample& sample, Depth depth, Judgement& judgement) {
  SampleResult result{sample.name, sample.provenance};
  const std::optional<Finding> obstacle = obstacle_to([&] {
    for (size_t i = 0; options_.check_picture && i < sample.inputs[0].size(); ++i) {
      const auto& [name, image] = sample.inputs[0][i];
      const Tensor pixels = pixels_of(experiment_.function().interface.inputs[i], std::get<Tensor>(image));
      if (pixels.defined() && judging_.colour_maps.contains(name)) options_.check_picture(name, pixels);
    }
    JudgeOptions options = judging_;
    options.depth = depth;
    Judgement found = judge_with_preprocessing(experiment_, sample, options);
    if (found.stuck_at != nullptr && sample.may_not_fit_together && !found.summary.get<bool>("source_takes_it"))
      throw SourceRefusal(found.summary.get<std::string>("message"));
    if (found.depth >= Depth::kScreened && experiment_.source() != nullptr)
      add_warnings(found.findings, capture_mistakes(experiment_, found));
    result = result_of(sample, judgement = std::move(found));
  });
  if (obstacle && obstacle->rule == Rule::kLimitReached) throw Undecided(*obstacle);
  if (obstacle) result.findings = {*obstacle};
  return result;
}

// Drawn values may break a promise that the user's inputs keep. If they fail at the user's own shapes too, then the
// values are the cause, and not the shape or the step that was probed.
void Trials::doubt_probe(SampleResult& result) {
  const auto fault = std::ranges::find_if(result.findings, shows_wrong_function);
  if (fault == result.findings.end() || usual_inputs_.empty()) return;
  const Features drawn = draw_inputs(experiment_.function(), experiment_.seed(), experiment_.source(), usual_inputs_);
  Judgement unused;
  const Depth depth = fault->rule == Rule::kCannotRunAtShape ? Depth::kNone : Depth::kScreened;
  const SampleResult control = examine({.provenance = Provenance::kProbe, .inputs = {drawn}}, depth, unused);
  const auto is_like_it = [](const Finding& each) { return shows_wrong_function(each) || each.rule == Rule::kRefused; };
  if (std::ranges::none_of(control.findings, is_like_it)) return;
  result.findings = {{.rule = Rule::kFailsOnUnusualInputs, .facts = {{"inputs", "drawn values"}}, .causes = {*fault}}};
}

std::optional<size_t> Trials::furthest_position() const {
  std::optional<size_t> found;
  const auto rank = [&](size_t at) {
    return std::pair(!kept_.at(at).judgement.differences.empty(), kept_.at(at).judgement.gap);
  };
  for (const auto& [position, kept] : kept_) {
    const bool counts = kept.judgement.gap > 0 && results[position].provenance != Provenance::kProbe;
    if (counts && (!found || rank(position) > rank(*found))) found = position;
  }
  return found;
}

const Judgement* Trials::furthest() const {
  const std::optional<size_t> position = furthest_position();
  return position ? &kept_.at(*position).judgement : nullptr;
}

// Whichever sample turns out to be decisive is among the highest, or needs the largest scale for some output.
void Trials::forget_the_lesser() {
  std::vector<size_t> order;
  std::map<std::pair<Rule, std::string>, std::pair<double, size_t>> neediest;
  for (const auto& [position, kept] : kept_) {
    order.push_back(position);
    for (const Finding& finding : results[position].findings) {
      if (!finding.has("needed_scale") || results[position].provenance > Provenance::kExample) continue;
      auto& most = neediest[{finding.rule, scale_name(finding)}];
      if (finding.get<double>("needed_scale") > most.first) most = {finding.get<double>("needed_scale"), position};
    }
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t at) { return rank_of(results[at], judging_.criteria); });
  std::set<size_t> wanted(order.begin(), order.begin() + std::min(order.size(), policy::kMostFixSamples));
  for (const auto& [key, most] : neediest) wanted.insert(most.second);
  if (const std::optional<size_t> position = furthest_position()) wanted.insert(*position);
  std::erase_if(kept_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  if (thumbnails.size() <= policy::kMostListed) return;
  thumbnails.erase(
      std::ranges::min_element(thumbnails, {}, [&](const auto& each) { return error_of(results[each.first]); }));
}

// For a source that refuses every drawn sample, as when its inputs' shapes must agree in a way that the model does not
// say.
void Trials::try_the_sources_example() {
  if (!kept_.empty()) return;
  const Finding first = results[1].findings[0];
  if (first.rule != Rule::kSourceRefusesInputs) return add(first);
  const std::vector<Feature>& features = experiment_.function().interface.inputs;
  const std::vector<Tensor> examples =
      experiment_.source() != nullptr ? experiment_.source()->example_inputs() : std::vector<Tensor>();
  if (examples.size() != features.size() || examples.empty())
    return add({.rule = Rule::kSourceRefusesAllDrawn, .causes = {first}});
  Features inputs;
  for (size_t i = 0; i < features.size(); ++i) inputs.push_back({features[i].name, examples[i]});
  results.resize(1);
  add({Rule::kOnlyTracedInputs});
  take({"the source's example", Provenance::kInputs, {inputs}});
}

bool Trials::deepen(size_t position) try {
  if (results[position].depth != Depth::kScreened || !kept_.contains(position)) return false;
  results[position] = examine(kept_[position].sample, Depth::kFull, kept_[position].judgement);
  return true;
} catch (...) {
  take_as_interrupt();
  return true;
}

std::vector<const Judgement*> Trials::judgements_for(const Decision& decision) {
  if (!decision.decisive || !kept_.contains(*decision.decisive)) return {};
  std::vector<const Judgement*> all{&kept_[*decision.decisive].judgement};
  for (auto& [position, kept] : kept_) {
    for (Target& target : kept.judgement.targets) {
      const auto least = decision.measures.least_scales.find(target.name);
      if (least == decision.measures.least_scales.end() || !has_chance_scale(target)) continue;
      Scales raised = *target.scales;
      raised.raise_to(least->second);
      target.scales = std::make_shared<Scales>(raised);
    }
    const bool may_be_fixed_at_fp32 =
        results[position].provenance <= Provenance::kExample && kept.judgement.kind != Kind::kShape;
    if (position != *decision.decisive && may_be_fixed_at_fp32) all.push_back(&kept.judgement);
  }
  return all;
}

Judgement Trials::judge_tightly(size_t position) {
  JudgeOptions tight = judging_;
  tight.criteria = {.budget = error_of(results[position]) / 2, .ignored = judging_.criteria.ignored};
  tight.depth = Depth::kScreened;
  return judge_with_preprocessing(experiment_, kept_.at(position).sample, tight);
}

std::optional<Finding> obstacle_to(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (const Undecided& undecided) {
  return undecided.reason;
} catch (const SourceRefusal& refusal) {
  return Finding{Rule::kSourceRefusesInputs, {{"message", refusal.what()}}};
} catch (const Error& error) {
  return Finding{Rule::kRefused, {{"message", error.what()}}};
} catch (const LimitReached& limit) {
  return Finding{Rule::kLimitReached, {{"message", limit.what()}}};
} catch (const std::bad_alloc&) {
  return Finding{Rule::kLimitReached};
}

}  // namespace milrun::golden
