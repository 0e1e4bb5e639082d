#include "golden/verdict/metrics.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "runtime/ops/op_def.h"

namespace milrun::golden {
namespace {

using Rows = OutputMetrics::Rows;

Tally tally_of(const std::vector<double>& by_row) {
  Tally tally;
  for (const double value : by_row) tally.add(std::isnan(value) ? Tally() : Tally{value, 1});
  return tally;
}

Tally total_of(const Series& series) {
  Tally total;
  for (const Tally& tally : series.by_sample) total.add(tally);
  return total;
}

// Of the mean. Samples are independent of each other, and the rows of one are not.
std::optional<std::pair<double, double>> interval_of(const Series& series) {
  constexpr double kDeviations = 1.96;
  const auto count = static_cast<double>(series.by_sample.size());
  const Tally total = total_of(series);
  const double mean = total.mean();
  if (count < 2 || !std::isfinite(mean)) return std::nullopt;
  double squares = 0;
  for (const Tally& tally : series.by_sample) squares += std::pow(tally.sum - mean * tally.weight, 2);
  const double variance = squares * count / (count - 1) / std::pow(total.weight, 2);
  if (series.metric != "top1")
    return {{mean - kDeviations * std::sqrt(variance), mean + kDeviations * std::sqrt(variance)}};
  // Wilson's, which holds for shares near 1 too, with as many trials as that variance is worth.
  const double trials =
      variance > 0 ? std::clamp(mean * (1 - mean) / variance, count, std::max(count, total.weight)) : count;
  const double pull = kDeviations * kDeviations / trials;
  const double half = std::sqrt(pull * (mean * (1 - mean) + pull / 4));
  return {{(mean + pull / 2 - half) / (1 + pull), std::min(1.0, (mean + pull / 2 + half) / (1 + pull))}};
}

// Scores come from a last layer of weights, and embeddings and pictures mostly from something else.
bool ends_in_layer(const Function& function, ValueId id) {
  for (auto op = function.body.operations.rbegin(); op != function.body.operations.rend(); ++op) {
    if (op->results.empty() || op->results[0] != id) continue;
    const bool passes_on =
        op->def->nature == Nature::kView || op->def->role == Role::kCast || op->def->role == Role::kSum;
    if (!passes_on || op->find_argument("x") < 0) return static_cast<bool>(op->def->multiply_adds);
    id = op->arguments[op->find_argument("x")].value;
  }
  return false;
}

Rows rows_of(const Function& function, const Target& target, const RowMeasures& measures, const Names& labels) {
  const Shape& shape = target.expected.shape();
  if (measures.top1.empty()) return Rows::kValues;
  if (std::ssize(labels) == shape[-1]) return Rows::kLabels;
  if (!measures.are_probabilities && !ends_in_layer(function, function.body.outputs[target.output]))
    return Rows::kValues;
  if (shape[-1] >= policy::kSmallestVocabulary) return Rows::kTokens;
  return shape.rank() <= 2 ? Rows::kLabels : Rows::kValues;
}

Names labels_of(const Datum& output, const Names& given) {
  const auto* scores = std::get_if<Dictionary>(&output);
  if (scores == nullptr) return given;
  if (scores->keys.dtype() == kString) return {scores->keys.strings().begin(), scores->keys.strings().end()};
  Names labels;
  for (const double key : scores->keys.to_vector()) labels.push_back(str(std::llround(key)));
  return labels;
}

void add_to_sample(OutputMetrics& metrics, std::string_view metric, const Tally& tally) {
  if (tally.weight == 0) return;
  Series& series = metrics.find_or_add(metric);
  series.by_sample.resize(1);
  series.by_sample[0].add(tally);
}

// The rows are those of the last tokens before `end`.
void add_by_position(std::vector<Tally>& tallies, const std::vector<double>& by_row, size_t end) {
  tallies.resize(std::max(tallies.size(), end));
  for (size_t row = 0; row < by_row.size(); ++row) tallies[end - by_row.size() + row].add(tally_of({by_row[row]}));
}

OutputMetrics& entry_for(std::vector<OutputMetrics>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &OutputMetrics::name);
  return found != all.end() ? *found : all.emplace_back(OutputMetrics{name});
}

}  // namespace

const Series* OutputMetrics::find(std::string_view metric) const {
  const auto found = std::ranges::find(series, metric, &Series::metric);
  return found != series.end() ? &*found : nullptr;
}

Series& OutputMetrics::find_or_add(std::string_view metric) {
  const auto found = std::ranges::find(series, metric, &Series::metric);
  return found != series.end() ? *found : series.emplace_back(Series{std::string(metric)});
}

double OutputMetrics::value_of(const Series& of, const Tally& tally) const {
  if (of.metric == "psnr") return tally.sum <= 0 ? INFINITY : 20 * std::log10(peak / std::sqrt(tally.mean()));
  if (of.metric == "perplexity" || of.metric == "source_perplexity") return std::exp(tally.mean());
  if (of.metric == "kl") return std::max(tally.mean(), 0.0);
  return of.metric == "cosine" ? std::min(tally.mean(), 1.0) : tally.mean();
}

Estimate OutputMetrics::estimate(const Series& of) const {
  Estimate found{value_of(of, total_of(of))};
  if (const auto means = interval_of(of))
    found.interval = std::minmax({value_of(of, {means->first, 1}), value_of(of, {means->second, 1})});
  std::vector<double> values;
  for (const Tally& tally : of.by_sample) values.push_back(value_of(of, tally));
  const double sign = is_better_low(of.metric) ? -1 : 1;
  std::ranges::sort(values, {}, [&](double value) { return std::isnan(value) ? -INFINITY : sign * value; });
  found.worst = values[0];
  found.worst_hundredth = values[(values.size() - 1) / 100];
  found.worst_tenth = values[(values.size() - 1) / 10];
  return found;
}

void OutputMetrics::merge(const OutputMetrics& further) {
  rows = std::max(rows, further.rows);
  peak = std::max(peak, further.peak);
  for (const Series& more : further.series) {
    std::vector<Tally>& own = find_or_add(more.metric).by_sample;
    own.insert(own.end(), more.by_sample.begin(), more.by_sample.end());
  }
  for (const LabelChange& change : further.changes) {
    if (changes.size() < policy::kMostListed) changes.push_back(change);
  }
  for (const auto part : {&OutputMetrics::kl_by_position, &OutputMetrics::top1_by_position}) {
    (this->*part).resize(std::max((this->*part).size(), (further.*part).size()));
    for (size_t i = 0; i < (further.*part).size(); ++i) (this->*part)[i].add((further.*part)[i]);
  }
}

std::vector<OutputMetrics> measure_sample(const Function& function, const std::string& name,
                                          std::span<const Target> targets, const Steps& outputs,
                                          const MetricOptions& options,
                                          const std::vector<std::vector<int64_t>>& next_tokens) {
  std::vector<OutputMetrics> all;
  size_t tokens_so_far = 0;
  for (const Target& target : targets) {
    const Tensor actual = target.in(outputs);
    if (target.is_discrete() || !is_float(actual.dtype()) || !same_shape(actual.shape(), target.expected.shape()))
      continue;
    OutputMetrics& metrics = entry_for(all, target.name);
    // The first float output holds the logits: of every token of the step, or of its last.
    std::span<const int64_t> next;
    if (!next_tokens.empty() && &metrics == all.data() && actual.rank() > 0 && actual.count() > 0) {
      next = next_tokens[target.step];
      tokens_so_far += next.size();
      next = next.last(std::min<size_t>(next.size(), actual.count() / actual.shape()[-1]));
    }
    const RowMeasures measures = measure_rows(target, actual, next);
    const Names labels = labels_of(outputs[target.step][target.output].datum, options.labels);
    metrics.rows = next.empty() ? rows_of(function, target, measures, labels) : Rows::kTokens;
    metrics.peak = std::max(metrics.peak, measures.peak);
    add_to_sample(metrics, "psnr", measures.squared_error);
    add_to_sample(metrics, "cosine", tally_of(measures.cosine));
    add_to_sample(metrics, "top1", tally_of(measures.top1));
    add_to_sample(metrics, "kl", tally_of(measures.kl));
    add_to_sample(metrics, "perplexity", measures.surprise);
    add_to_sample(metrics, "source_perplexity", measures.source_surprise);
    for (const OwnMetric& own : options.own) {
      if (const std::optional<double> value = own.measure(target.name, actual, target.expected))
        add_to_sample(metrics, own.name, {*value, 1});
    }
    if (!next.empty() && next.size() == measures.kl.size()) {
      add_by_position(metrics.kl_by_position, measures.kl, tokens_so_far);
      add_by_position(metrics.top1_by_position, measures.top1, tokens_so_far);
    }
    const auto label = [&](int64_t place) {
      return std::ssize(labels) == actual.shape()[-1] ? labels[place] : str(place);
    };
    for (size_t row = 0; metrics.rows == Rows::kLabels && row < measures.top1.size(); ++row) {
      if (measures.top1[row] == 0 && metrics.changes.size() < policy::kMostListed)
        metrics.changes.push_back({name, label(measures.source_top[row]), label(measures.top[row])});
    }
  }
  return all;
}

void merge_metrics(std::vector<OutputMetrics>& all, const std::vector<OutputMetrics>& further) {
  for (const OutputMetrics& output : further) entry_for(all, output.name).merge(output);
}

bool is_better_low(std::string_view metric) {
  return metric == "kl" || metric == "perplexity" || metric == "source_perplexity";
}

Requirement parse_requirement(const std::string& text) {
  const size_t equals = text.rfind('=');
  const size_t colon = text.rfind(':', equals);
  const size_t start = colon == std::string::npos ? 0 : colon + 1;
  Requirement found{text.substr(0, start == 0 ? 0 : colon), text.substr(start, equals - start)};
  const char* end = text.data() + text.size();
  const bool is_read = equals != std::string::npos && equals + 1 < text.size() &&
                       std::from_chars(text.data() + equals + 1, end, found.limit) == std::from_chars_result{end};
  require(is_read && !std::isnan(found.limit),
          "a requirement is METRIC=LIMIT or OUTPUT:METRIC=LIMIT, as in top1=0.98, not '", text, "'");
  found.is_ceiling = is_better_low(found.metric);
  return found;
}

std::vector<Outcome> check_requirements(const std::vector<Requirement>& requirements,
                                        const std::vector<OutputMetrics>& metrics) {
  std::vector<Outcome> outcomes;
  for (const Requirement& requirement : requirements) {
    const size_t before = outcomes.size();
    Names known;
    for (const OutputMetrics& output : metrics) {
      for (const Series& series : output.series) {
        known.push_back(metrics.size() > 1 || !requirement.output.empty() ? output.name + ":" + series.metric
                                                                          : series.metric);
        if (series.metric != requirement.metric || (!requirement.output.empty() && requirement.output != output.name))
          continue;
        outcomes.push_back({requirement, output.value_of(series, total_of(series))});
        outcomes.back().requirement.output = output.name;
      }
    }
    require(outcomes.size() > before, "there is no metric ", requirement.output, requirement.output.empty() ? "" : ":",
            requirement.metric,
            " to require; this model has: ", known.empty() ? "none, as no output is of floats" : join(known));
  }
  return outcomes;
}

}  // namespace milrun::golden
