#include "golden/verdict/metrics.h"

#include <charconv>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "runtime/ops/op_def.h"

namespace milrun::golden {
namespace {

using Rows = OutputMetrics::Rows;
using Scores = OutputMetrics::Scores;

constexpr std::string_view kEachRow = "each_";

std::string_view plain_name(std::string_view metric) {
  return metric.substr(metric.starts_with(kEachRow) ? kEachRow.size() : 0);
}

Tally tally_of(const std::vector<double>& by_row) {
  Tally tally;
  for (const double value : by_row) tally.add(std::isnan(value) ? Tally() : Tally{value, 1});
  return tally;
}

// Added in the order of their size, so that that of the samples leaves no trace in the last digit.
double sum_of(const Series& series, const std::function<double(const Tally&)>& term) {
  std::vector<double> terms;
  std::ranges::transform(series.by_sample, std::back_inserter(terms), term);
  std::ranges::sort(terms, [](double a, double b) { return std::is_lt(std::strong_order(a, b)); });
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

Tally total_of(const Series& series) { return {sum_of(series, &Tally::sum), sum_of(series, &Tally::weight)}; }

// Student's t at 97.5%: from a table, and then by its expansion around the normal quantile.
double t_quantile(size_t freedom) {
  constexpr double kFirst[] = {12.7062, 4.30265, 3.18245, 2.77645, 2.57058, 2.44691};
  const auto n = static_cast<double>(freedom);
  return freedom <= std::size(kFirst) ? kFirst[freedom - 1]
                                      : 1.959964 + (2.372272 + (2.822499 + (2.555850 + 1.589534 / n) / n) / n) / n;
}

// Of the mean. Samples are independent of each other, and the rows of one are not.
std::optional<std::pair<double, double>> interval_of(const Series& series) {
  const auto count = static_cast<double>(series.by_sample.size());
  const Tally total = total_of(series);
  const double mean = total.mean();
  if (count < 2 || !std::isfinite(mean)) return std::nullopt;
  const double squares =
      sum_of(series, [&](const Tally& tally) { return std::pow(tally.sum - mean * tally.weight, 2); });
  const double variance = squares * count / (count - 1) / std::pow(total.weight, 2);
  const double deviations = t_quantile(series.by_sample.size() - 1);
  if (series.metric != "top1")
    return {{mean - deviations * std::sqrt(variance), mean + deviations * std::sqrt(variance)}};
  // Wilson's, which holds for shares near 1 too, with as many trials as that variance is worth.
  const double trials =
      variance > 0 ? std::clamp(mean * (1 - mean) / variance, count, std::max(count, total.weight)) : count;
  const double pull = std::pow(t_quantile(SIZE_MAX), 2) / trials;
  const double half = std::sqrt(pull * (mean * (1 - mean) + pull / 4));
  return {{(mean + pull / 2 - half) / (1 + pull), std::min(1.0, (mean + pull / 2 + half) / (1 + pull))}};
}

struct Classes {
  int axis = 0;
  bool are_scores =
      false;  // They come from a layer of weights, and embeddings and pictures mostly from something else.
};

// The ops between an output and the last layer or softmax before it, which is the last of them if there is one.
std::vector<const Operation*> last_ops(const Function& function, ValueId id) {
  const Producers producers = producers_of(function);
  const auto is_computed = [&](const Argument& given) {
    return producers[given.value] != nullptr && producers[given.value]->def->nature != Nature::kWeight &&
           is_float(function[given.value].type.dtype);
  };
  std::vector<const Operation*> ops;
  for (const Operation* op = producers[id]; op != nullptr;) {
    ops.push_back(op);
    const auto from = std::ranges::find_if(op->arguments, is_computed);
    op = op->def->multiply_adds || op->type == "softmax" || from == op->arguments.end() ? nullptr
                                                                                        : producers[from->value];
  }
  return ops;
}

// Boxes, pictures and embeddings mostly end in an activation or a norm.
bool keeps_scores(const Operation& op) {
  constexpr Role kRoles[] = {Role::kCast, Role::kTranspose, Role::kSplit, Role::kLookup, Role::kSum, Role::kScaling};
  constexpr std::string_view kFamilies[] = {"identity", "log", "reduce_mean", "resize", "select", "slice", "upsample"};
  return op.def->nature == Nature::kView || std::ranges::count(kRoles, op.def->role) > 0 ||
         std::ranges::any_of(kFamilies, [&](std::string_view family) { return op.type.starts_with(family); });
}

// Follows the axis of a layer's results to the output. Where that fails, PyTorch's own layouts stand in.
Classes classes_of(const Function& function, ValueId id, const Shape& shape) {
  const Classes unknown{shape.rank() >= 4 ? 1 : shape.rank() - 1};
  const std::vector<const Operation*> ops = last_ops(function, id);
  const auto shape_of = [&](const Operation* op) { return function[op->results[0]].type.shape.value_or(Shape()); };
  const auto constant = [&](const Operation* op, std::string_view name, double otherwise) {
    const int position = op->find_argument(name);
    return position < 0 ? std::vector{otherwise} : function[op->arguments[position].value].constant.to_vector();
  };
  if (ops.empty() || (!ops.back()->def->multiply_adds && ops.back()->type != "softmax")) return unknown;
  Shape before = shape_of(ops.back());
  const bool is_convolution = ops.back()->find_argument("strides") >= 0;
  Classes found{is_convolution ? 1 : static_cast<int>(constant(ops.back(), "axis", -1)[0]), true};
  found.axis += found.axis < 0 ? before.rank() : 0;
  for (const Operation* op : ops | std::views::reverse | std::views::drop(1)) {
    if (found.axis < 0 || found.axis >= before.rank()) return unknown;
    const Shape after = shape_of(op);
    if (op->def->role == Role::kTranspose) {
      const std::vector<double> order = constant(op, "perm", 0);
      const auto is_it = [&](double axis) { return axis == found.axis || axis == found.axis - before.rank(); };
      found.axis = static_cast<int>(std::ranges::find_if(order, is_it) - order.begin());
    } else if (after.rank() != before.rank()) {
      const bool stays_last = found.axis == before.rank() - 1;
      found.axis = stays_last && after.rank() > 0 && after[-1] == before[-1]
                       ? after.rank() - 1
                       : static_cast<int>(std::ranges::find(after, before[found.axis]) - after.begin());
    }
    found.are_scores &= keeps_scores(*op);
    before = after;
  }
  if (shape.rank() != before.rank()) return {shape.rank() - 1, found.are_scores};  // A classifier's dictionary.
  return found.axis >= 0 && found.axis < shape.rank() ? found : unknown;
}

void classify_rows(const Shape& shape, Classes classes, const RowMeasures& measures, const Names& labels,
                   OutputMetrics& metrics) {
  if (measures.top1.empty()) return;
  const int64_t width = shape[classes.axis];
  const bool has_labels = std::ssize(labels) == width;
  const bool are_tokens = (classes.are_scores || measures.are_probabilities) && width >= policy::kSmallestVocabulary;
  metrics.scores = has_labels || are_tokens || measures.are_probabilities ? Scores::kSurely
                   : classes.are_scores                                   ? Scores::kLikely
                                                                          : Scores::kNo;
  const bool is_one_label = metrics.scores != Scores::kNo && shape.rank() <= 2;
  metrics.rows = has_labels ? Rows::kLabels : are_tokens ? Rows::kTokens : is_one_label ? Rows::kLabels : Rows::kValues;
}

Names labels_of(const Datum& output, const Names& given) {
  const auto* scores = std::get_if<Dictionary>(&output);
  if (scores == nullptr) return given;
  if (scores->keys.dtype() == kString) return {scores->keys.strings().begin(), scores->keys.strings().end()};
  Names labels;
  for (const double key : scores->keys.to_vector()) labels.push_back(str(std::llround(key)));
  return labels;
}

// `by_row` is empty for a metric that has no rows.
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

void add_to_sample(OutputMetrics& metrics, std::string_view metric, const Tally& tally, std::vector<double> by_row) {
  if (tally.weight == 0) return;
  Series& series = metrics.find_or_add(metric);
  series.by_sample.resize(1);
  series.by_sample[0].add(tally);
  // What is not a number meets no limit.
  if (by_row.empty())
    by_row = std::isnan(tally.sum) ? std::vector<double>{-INFINITY, INFINITY} : std::vector{tally.mean()};
  for (const double value : by_row) {
    series.lowest = std::fmin(series.lowest, value);
    series.highest = std::fmax(series.highest, value);
  }
}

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

double OutputMetrics::extreme_row(const Series& of, bool is_highest) const {
  if (!(of.lowest <= of.highest)) return NAN;
  const auto [lowest, highest] = std::minmax({value_of(of, {of.lowest, 1}), value_of(of, {of.highest, 1})});
  return is_highest ? highest : lowest;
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
  found.worst_row = extreme_row(of, is_better_low(of.metric));
  found.worst_hundredth = values[(values.size() - 1) / 100];
  found.worst_tenth = values[(values.size() - 1) / 10];
  return found;
}

void OutputMetrics::merge(const OutputMetrics& further) {
  rows = std::max(rows, further.rows);
  scores = std::max(scores, further.scores);
  has_long_rows |= further.has_long_rows;
  peak = std::max(peak, further.peak);
  for (const Series& more : further.series) {
    Series& own = find_or_add(more.metric);
    own.by_sample.insert(own.by_sample.end(), more.by_sample.begin(), more.by_sample.end());
    own.lowest = std::min(own.lowest, more.lowest);
    own.highest = std::max(own.highest, more.highest);
  }
  for (const LabelChange& change : further.changes) {
    if (changes.size() < policy::kMostListed) changes.push_back(change);
  }
  for (const auto part : {&OutputMetrics::kl_by_position, &OutputMetrics::top1_by_position}) {
    (this->*part).resize(std::max((this->*part).size(), (further.*part).size()));
    for (size_t i = 0; i < (further.*part).size(); ++i) (this->*part)[i].add((further.*part)[i]);
  }
}

std::vector<OutputMetrics> measure_sample(const Function& function, const Sample& sample,
                                          std::span<const Target> targets, const Steps& outputs,
                                          const MetricOptions& options) {
  std::vector<OutputMetrics> all;
  size_t tokens_so_far = 0;
  for (const Target& target : targets) {
    const Tensor actual = target.in(outputs);
    if (target.is_discrete() || !is_float(actual.dtype()) || !same_shape(actual.shape(), target.expected.shape()))
      continue;
    OutputMetrics& metrics = entry_for(all, target.name);
    // The first float output holds the logits: of every token of the step, or of its last.
    std::span<const int64_t> next;
    if (!sample.next_tokens.empty() && &metrics == all.data() && actual.rank() > 0 && actual.count() > 0) {
      next = sample.next_tokens[target.step];
      tokens_so_far += next.size();
      next = next.last(std::min<size_t>(next.size(), actual.count() / actual.shape()[-1]));
    }
    const int last = actual.rank() - 1;
    const Classes classes =
        next.empty() ? classes_of(function, function.body.outputs[target.output], actual.shape()) : Classes{last};
    RowMeasures measures = measure_rows(target, actual, last, next);
    metrics.peak = std::max(metrics.peak, measures.peak);
    metrics.has_long_rows = last >= 0 && actual.shape()[last] > policy::kFewElements;
    add_to_sample(metrics, "psnr", measures.squared_error, measures.mean_squared_error);
    add_to_sample(metrics, "cosine", tally_of(measures.cosine), measures.cosine);
    if (classes.axis != last) measures = measure_rows(target, actual, classes.axis);
    const Names labels = labels_of(outputs[target.step][target.output].datum, options.labels);
    classify_rows(actual.shape(), classes, measures, labels, metrics);
    if (!next.empty()) std::tie(metrics.rows, metrics.scores) = std::pair(Rows::kTokens, Scores::kSurely);
    add_to_sample(metrics, "top1", tally_of(measures.top1), measures.top1);
    add_to_sample(metrics, "kl", tally_of(measures.kl), measures.kl);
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
      return std::ssize(labels) == actual.shape()[classes.axis] ? labels[place] : str(place);
    };
    for (size_t row = 0; metrics.rows == Rows::kLabels && row < measures.top1.size(); ++row) {
      if (measures.top1[row] == 0 && metrics.changes.size() < policy::kMostListed)
        metrics.changes.push_back({sample.name, label(measures.source_top[row]), label(measures.top[row])});
    }
  }
  return all;
}

void merge_metrics(std::vector<OutputMetrics>& all, const std::vector<OutputMetrics>& further) {
  for (const OutputMetrics& output : further) entry_for(all, output.name).merge(output);
}

bool is_better_low(std::string_view metric) {
  return plain_name(metric) == "kl" || plain_name(metric) == "perplexity" || plain_name(metric) == "source_perplexity";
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

std::vector<Outcome> check_requirement(const Requirement& requirement, const std::vector<OutputMetrics>& metrics) {
  const std::string_view metric = plain_name(requirement.metric);
  const bool is_for_scores = metric == "top1" || metric == "kl";
  const bool is_meant = !requirement.output.empty() || metrics.size() == 1;
  const auto with_scores = std::ssize(metrics) - std::ranges::count(metrics, Scores::kNo, &OutputMetrics::scores);
  std::vector<Outcome> outcomes;
  for (const OutputMetrics& output : metrics) {
    const Series* series = output.find(metric);
    if (series == nullptr || (!requirement.output.empty() && requirement.output != output.name)) continue;
    if (is_for_scores && !is_meant && output.scores == Scores::kNo) continue;
    const bool suits = is_for_scores ? output.scores == Scores::kSurely || with_scores == 1
                                     : metric != "cosine" || output.has_long_rows;
    const double value = metric == requirement.metric ? output.value_of(*series, total_of(*series))
                                                      : output.extreme_row(*series, requirement.is_ceiling);
    outcomes.push_back({requirement, value, (is_meant || suits) && metric != "source_perplexity"});
    outcomes.back().requirement.output = output.name;
  }
  return outcomes;
}

Names metric_names(const std::vector<OutputMetrics>& metrics) {
  Names names;
  for (const OutputMetrics& output : metrics) {
    for (const Series& series : output.series) names.push_back(output.name + ":" + series.metric);
  }
  return names;
}

void require_known(const Requirement& requirement, const Function& function, const MetricOptions& options) {
  Names known{"psnr", "cosine", "top1", "kl", "perplexity", "source_perplexity"};
  std::ranges::transform(options.own, std::back_inserter(known), &OwnMetric::name);
  require(std::ranges::count(known, plain_name(requirement.metric)) > 0, "there is no metric ", requirement.metric,
          " to require; there are: ", join(known));
  Names outputs;
  std::ranges::transform(function.interface.outputs, std::back_inserter(outputs), &Feature::name);
  require(requirement.output.empty() || std::ranges::count(outputs, requirement.output) > 0, "there is no output '",
          requirement.output, "' to require ", requirement.metric, " of; the model has: ", join(outputs));
}

}  // namespace milrun::golden
