#include "golden/verdict/data_trials.h"

#include <cmath>
#include <set>

#include "golden/lint/edges.h"
#include "golden/verdict/preprocessing.h"
#include "golden/verdict/run_watch.h"
#include "golden/verdict/sum_watch.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

// What one run of each side shows.
struct Glance {
  int64_t position = 0;
  DataSample sample;
  double error = 0;      // As `WorstSample` has it.
  double shortfall = 0;  // By the first requirement's metric; higher is worse.
  bool is_over_budget = false;
  bool has_few_changes = true;  // In each output that is over the budget.
};

Tensor thumbnail_of(const Function& function, const Features& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Feature& feature = function.interface.inputs[i];
    const Shape& shape = inputs[i].tensor().shape();
    if (!has_8_bit_pixels(feature) || shape.rank() != 4 || shape[0] != 1 || shape.count() == 0) continue;
    const int64_t longest = std::max({shape[2], shape[3], policy::kThumbnailSide});
    const auto side = [&](int64_t size) { return std::max<int64_t>(1, size * policy::kThumbnailSide / longest); };
    return fit_pixels(pixels_from_tensor(inputs[i].tensor(), feature.color_space), side(shape[2]), side(shape[3]),
                      Fit::kStretch);
  }
  return {};
}

class DataTrials {
 public:
  DataTrials(Experiment& experiment, const JudgeOptions& judging, const MetricOptions& metrics,
             const DataOptions& options)
      : experiment_(experiment),
        function_(experiment.function()),
        judging_(judging),
        metrics_(metrics),
        options_(options),
        measures_(trials_.measures),
        data_(measures_.data.emplace()),
        random_(derive_seed(experiment.seed(), 1 << 20)) {}

  Trials judge(DataSet& data, const Steps& also) && {
    try {
      read_all(data);
      if (measures_.samples == 0) throw Undecided({.rule = Rule::kNoSampleRead, .causes = unreadable_warning(data_)});
      if (!also.empty()) look_into({.position = -1, .sample = {"the inputs", also}}, judging_);
      conclude();
    } catch (...) {
      if (!options_.is_interrupt || !options_.is_interrupt(std::current_exception())) throw;
      measures_.is_partial = true;
    }
    add_warnings(trials_.warnings, unreadable_warning(data_));
    data_.thorough = trials_.count;
    return std::move(trials_);
  }

 private:
  void read_all(DataSet& data) {
    for (int64_t count = 0;; ++count) {
      if (options_.on_sample) options_.on_sample(count);
      std::optional<DataSample> given = data.next();
      if (!given) return;
      std::vector<DataSample> samples;
      try {
        require(given->problem.empty(), given->problem);
        samples = accept_sample(function_, *given, options_.fit);
      } catch (const Error& error) {
        pass_over(given->name, error.what());
      }
      for (DataSample& sample : samples) {
        if (std::optional<Glance> glance = glance_at(std::move(sample))) take(*glance);
      }
    }
  }

  void pass_over(const std::string& name, const std::string& problem) {
    ++data_.unreadable;
    if (data_.problems.size() < policy::kMostListed) data_.problems.emplace_back(name, problem);
  }

  std::optional<Glance> glance_at(DataSample sample) {
    Glance glance{.position = measures_.samples, .sample = std::move(sample)};
    const Steps& inputs = glance.sample.inputs;
    Steps expected;
    std::optional<Steps> outputs;
    try {
      outputs = experiment_.run(Work::kRunModel, experiment_.precision_on_trial(), inputs);
    } catch (const Error&) {
      glance.error = INFINITY;  // Judging it in full says why.
    }
    try {
      if (experiment_.source() != nullptr) {
        expected = experiment_.run_source_again(inputs_for_source(experiment_, inputs, judging_.colour_maps));
      } else if (outputs) {
        expected = experiment_.run(Work::kRunAtFp64, Precision::kFp64, inputs);
      }
    } catch (const SourceRefusal& refusal) {
      if (outputs || has_default_shapes(function_, inputs)) {
        pass_over(glance.sample.name, str("the source refuses it: ", refusal.what()));
        return std::nullopt;
      }
    }
    try {
      if (outputs) compare(glance, targets_for(function_, *outputs, expected, judging_.least_scales), *outputs);
    } catch (const OutputCountMismatch&) {
      glance.error = INFINITY;
    }
    glance.is_over_budget |= std::isinf(glance.error);
    ++measures_.samples;
    return glance;
  }

  void compare(Glance& glance, const std::vector<Target>& targets, const Steps& outputs) {
    const std::vector<OutputMetrics> measured =
        measure_sample(function_, glance.sample.name, targets, outputs, metrics_, glance.sample.next_tokens);
    const auto has_right_shape = [&](const Target& target) {
      return same_shape(target.in(outputs).shape(), target.expected.shape());
    };
    Criteria& criteria = judging_.criteria;
    const auto compares_values = [](const OutputMetrics& output) { return !output.series.empty(); };
    // A mistyped requirement is refused at once, and not after the last sample.
    if (criteria.unbudgeted.empty() && std::ranges::all_of(targets, has_right_shape) &&
        std::ranges::all_of(measured, compares_values)) {
      for (const Outcome& outcome : check_requirements(criteria.requirements, measured))
        criteria.unbudgeted.push_back(outcome.requirement.output);
    }
    for (const OutputMetrics& output : measured) {
      const Series* series = criteria.requirements.empty() ? nullptr : output.find(criteria.requirements[0].metric);
      if (series == nullptr || criteria.has_budget_for(output.name)) continue;
      const double value = series->metric == "psnr" ? -series->by_sample[0].mean() : series->by_sample[0].mean();
      glance.shortfall += criteria.requirements[0].is_ceiling ? value : -value;
    }
    merge_metrics(measures_.metrics, measured);

    for (const Target& target : targets) {
      const Tensor actual = target.in(outputs);
      const double error = error_share(target, actual);
      const bool is_plainly_within = !criteria.tolerance && (criteria.has_budget_for(target.name)
                                                                 ? error <= (target.is_discrete() ? 0 : criteria.budget)
                                                                 : std::isfinite(error));
      if (is_plainly_within) {
        glance.error = std::max(glance.error, error);
        continue;
      }
      const OutputReport output = compare_within_budget(target, actual, criteria);
      const double changed =
          output.compared > 0 ? static_cast<double>(output.differing) / static_cast<double>(output.compared) : INFINITY;
      glance.error = std::max(glance.error, output.ok || !target.is_discrete() ? error : changed);
      glance.is_over_budget |= !output.ok;
      glance.has_few_changes &= output.ok || (target.is_discrete() && changed <= policy::kUsualTieShare);
    }
    for (const Features& step : glance.sample.inputs) add_warnings(trials_.warnings, input_warnings(function_, step));
    learn_usual_peaks(targets);
  }

  void learn_usual_peaks(const std::vector<Target>& targets) {
    for (const Target& target : targets) {
      if (!has_chance_scale(target) || peaks_[target.name].size() == policy::kSamplesForUsualPeak) continue;
      peaks_[target.name].push_back(largest_finite_magnitude(target.expected.to_vector()));
      judging_.least_scales[target.name] =
          policy::kLeastShareOfUsualPeak * magnitude_quantile(peaks_[target.name], 0.5);
    }
  }

  void take(const Glance& glance) {
    const bool is_as_usual =
        glance.has_few_changes && std::isfinite(glance.error) && excused_ >= policy::kTiesLookedInto;
    if (glance.is_over_budget && !is_as_usual) {
      const bool passes =
          !options_.only_measures && trials_.decisive.kind == Kind::kNone && look_into(glance, judging_);
      excused_ += passes ? 1 : 0;
      data_.over_budget += passes ? 0 : 1;
    }
    if (!options_.only_measures && std::isfinite(glance.error)) watch_sums(glance);
    if (!worst_ || glance.error > worst_->error) worst_ = glance;
    if (!furthest_short_ || glance.shortfall > furthest_short_->shortfall) furthest_short_ = glance;
    if (drawn_.size() < policy::kRandomThoroughSamples) {
      drawn_.push_back(glance);
    } else if (const auto place = static_cast<size_t>(random_.integer(0, glance.position)); place < drawn_.size()) {
      drawn_[place] = glance;
    }
    const auto place =
        std::ranges::find_if(data_.worst, [&](const WorstSample& other) { return glance.error > other.error; });
    if (static_cast<size_t>(place - data_.worst.begin()) == policy::kWorstListed) return;
    data_.worst.insert(place, {glance.sample.name, glance.error, thumbnail_of(function_, glance.sample.inputs[0])});
    data_.worst.resize(std::min(data_.worst.size(), policy::kWorstListed));
  }

  // A sum near its limit leaves no trace in the outputs, so the worst samples need not be the ones that have it.
  void watch_sums(const Glance& glance) {
    const Precision precision = experiment_.precision_on_trial();
    if (!keeps_declared_dtypes(precision) || watched_multiply_adds_ == 0) return;
    if (std::ranges::any_of(trials_.warnings, tells_of_sum_overflow)) return;
    double largest = 0;
    for (const Features& step : glance.sample.inputs) {
      for (const NamedDatum& input : step)
        largest = std::max(largest, is_float(input.tensor().dtype()) ? survey_of(input.tensor()).peak : 0);
    }
    const bool is_unusual = largest > policy::kNotablyLargerInput * largest_watched_input_;
    if (watched_multiply_adds_ > policy::kMostWatchedMultiplyAdds && !is_unusual) return;
    SumWatch sums(experiment_);
    experiment_.run(Work::kWatchSums, precision, glance.sample.inputs, {&sums});
    watched_multiply_adds_ = watched_multiply_adds_.value_or(0) + sums.multiply_adds;
    largest_watched_input_ = std::max(largest_watched_input_, largest);
    add_warnings(trials_.warnings, sums.warnings());
    if (std::ranges::any_of(trials_.warnings, tells_of_sum_overflow)) look_into(glance, judging_);
  }

  // True if it passes. A fault outranks any other failure, and that a pass; among equals, the larger error decides.
  bool look_into(const Glance& glance, const JudgeOptions& options) {
    if (!looked_into_.insert(glance.position).second && &options == &judging_) return false;
    Judgement judgement;
    try {
      judgement = judge_with_preprocessing(experiment_, glance.sample.inputs, options);
    } catch (const Undecided& undecided) {
      if (undecided.reason.rule != Rule::kNothingCompared) throw;
      undecided_ = undecided.reason;
      return true;
    } catch (const Error& error) {
      throw Error("sample '", glance.sample.name, "': ", error.what());
    }
    (++trials_.count == 1 ? add_warnings : merge_warnings)(trials_.warnings, judgement.warnings);
    const bool passes = judgement.kind == Kind::kNone;
    const bool may_be_better = hides_overflow(judgement);
    const std::pair rank(is_fault(experiment_, judgement) ? 3 : !passes ? 2 : may_be_better ? 1 : 0, glance.error);
    if (trials_.count == 1 || rank > decisive_rank_) {
      std::swap(trials_.decisive, judgement);
      decisive_rank_ = rank;
      data_.decisive = glance.sample.name;
    }
    if (trials_.count > 1 && trials_.others.size() + 1 < policy::kMostCureSamples)
      trials_.others.push_back(std::move(judgement));
    return passes;
  }

  void conclude() {
    if (!judging_.criteria.unbudgeted.empty())
      measures_.requirements = check_requirements(judging_.criteria.requirements, measures_.metrics);
    if (options_.only_measures) return;
    const auto missed = std::ranges::find_if_not(measures_.requirements, &Outcome::is_met);
    const bool misses = missed != measures_.requirements.end();
    // To name the cause of a miss, the worst sample gets a budget that it fails.
    JudgeOptions tight = judging_;
    tight.criteria = {.budget = std::isfinite(worst_->error) ? worst_->error / 2 : judging_.criteria.budget};
    look_into(*worst_, misses ? tight : judging_);
    drawn_.insert(drawn_.begin(), *furthest_short_);
    for (const Glance& glance : drawn_) {
      if (!is_fault(experiment_, trials_.decisive)) look_into(glance, judging_);
    }
    if (trials_.count == 0) throw Undecided(*undecided_);
    Judgement& decisive = trials_.decisive;
    if (!misses || is_fault(experiment_, decisive)) return;
    if (decisive.kind == Kind::kNone) decisive.kind = Kind::kPrecision;
    const bool is_certain = !decisive.summary.has("is_certain") || decisive.summary.get<bool>("is_certain");
    if (!is_certain) add_warnings(trials_.warnings, {{Rule::kCannotTell}});
    decisive.summary = missed_requirement(*missed);
  }

  Experiment& experiment_;
  const Function& function_;
  JudgeOptions judging_;
  const MetricOptions& metrics_;
  const DataOptions& options_;
  Trials trials_;
  Measures& measures_;
  DataSummary& data_;
  Random random_;
  std::optional<Glance> worst_;
  std::optional<Glance> furthest_short_;
  std::vector<Glance> drawn_;
  std::map<std::string, std::vector<double>> peaks_;
  std::set<int64_t> looked_into_;
  std::pair<int, double> decisive_rank_;
  std::optional<Finding> undecided_;
  int excused_ = 0;
  std::optional<double> watched_multiply_adds_;
  double largest_watched_input_ = 0;
};

}  // namespace

Trials judge_data(Experiment& experiment, DataSet& data, const Steps& also, const JudgeOptions& judging,
                  const MetricOptions& metrics, const DataOptions& options) {
  return DataTrials(experiment, judging, metrics, options).judge(data, also);
}

Finding missed_requirement(const Outcome& outcome) {
  const Requirement& wanted = outcome.requirement;
  return {Rule::kRequirementMissed,
          {{"output", wanted.output},
           {"metric", wanted.metric},
           {"value", outcome.value},
           {"limit", wanted.limit},
           {"is_ceiling", wanted.is_ceiling}}};
}

std::vector<Finding> unreadable_warning(const DataSummary& data) {
  if (data.unreadable == 0) return {};
  Names names;
  for (const auto& [name, problem] : data.problems) names.push_back(name);
  return {{Rule::kUnreadableSamples,
           {{"count", data.unreadable}, {"samples", names}, {"message", data.problems[0].second}}}};
}

}  // namespace milrun::golden
