#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "golden/experiment/samples.h"
#include "golden/verdict/compare.h"

namespace milrun::golden {

// A mean in the making.
struct Tally {
  double sum = 0;
  double weight = 0;

  void add(const Tally& other) { *this = {sum + other.sum, weight + other.weight}; }
  double mean() const { return sum / weight; }
};

// What one output of one step adds to each metric. Masks, and what is not finite in the source, are left out.
struct RowMeasures {
  double peak = 0;
  Tally squared_error;
  std::vector<double> mean_squared_error;  // By row, like those below; the whole is one row if they are empty.
  // By row; empty if a row has one element. NaN for a row that is all mask.
  std::vector<double> cosine;
  std::vector<double> top1;
  std::vector<double> kl;
  std::vector<int64_t> top;  // The position of the row's largest element, on each side.
  std::vector<int64_t> source_top;
  // With `next_tokens`, one for each row: minus the log of that token's probability.
  Tally surprise;
  Tally source_surprise;
  bool are_probabilities = false;
};
// A row runs along `axis`.
RowMeasures measure_rows(const Target& target, const Tensor& actual, int axis,
                         std::span<const int64_t> next_tokens = {});

// One metric of one output.
struct Series {
  std::string metric;
  std::vector<Tally> by_sample;  // For psnr, of squared errors; for a perplexity, of surprises.
  // Of single rows or, for a metric that has none, of steps.
  double lowest = INFINITY;
  double highest = -INFINITY;
};

struct Estimate {
  double value = 0;
  std::optional<std::pair<double, double>> interval;  // 95%, from the spread between samples.
  // Among single samples: the worst, and the values that one in a hundred and one in ten are worse than.
  double worst = 0;
  double worst_hundredth = 0;
  double worst_tenth = 0;
  double worst_row = 0;
};

struct LabelChange {
  std::string sample;
  std::string from;
  std::string to;
};

// One float output over all samples and steps.
struct OutputMetrics {
  // What its rows are, as far as can be told. It decides only what a report leads with.
  enum class Rows : uint8_t { kValues, kLabels, kTokens };
  // Whether they are scores of classes, which `top1` and `kl` are made for. A last layer of weights may give boxes too.
  enum class Scores : uint8_t { kNo, kLikely, kSurely };

  std::string name;
  Rows rows = Rows::kValues;
  Scores scores = Scores::kNo;
  bool has_long_rows = false;  // The direction of a short one, such as a box, says little of its values.
  double peak = 0;
  std::vector<Series> series;
  std::vector<LabelChange> changes;  // The first few.
  std::vector<Tally> kl_by_position;
  std::vector<Tally> top1_by_position;

  // Null if it does not apply.
  const Series* find(std::string_view metric) const;
  Series& find_or_add(std::string_view metric);
  double value_of(const Series& of, const Tally& tally) const;
  double extreme_row(const Series& of, bool is_highest) const;
  Estimate estimate(const Series& of) const;
  void merge(const OutputMetrics& further);
};

// Adds to the one sample that `metrics` is of. Without `by_row`, the tally is one row.
void add_to_sample(OutputMetrics& metrics, std::string_view metric, const Tally& tally,
                   std::vector<double> by_row = {});

// A user's own. Nothing where it does not apply.
struct OwnMetric {
  std::string name;
  std::function<std::optional<double>(const std::string& output, const Tensor& actual, const Tensor& expected)> measure;
};

struct MetricOptions {
  std::vector<OwnMetric> own;
  Names labels;  // For scores that have as many, and bring none of their own.
};

// Measures one sample. An output whose shape is wrong adds nothing.
std::vector<OutputMetrics> measure_sample(const Function& function, const Sample& sample,
                                          std::span<const Target> targets, const Steps& outputs,
                                          const MetricOptions& options);
void merge_metrics(std::vector<OutputMetrics>& all, const std::vector<OutputMetrics>& further);

// `kl` and `perplexity` are; a floor suits the others.
bool is_better_low(std::string_view metric);
// From `METRIC=LIMIT` or `OUTPUT:METRIC=LIMIT`.
Requirement parse_requirement(const std::string& text);

// A requirement on one output, with what was measured.
struct Outcome {
  Requirement requirement;
  double value = 0;
  bool replaces_budget = false;  // The metric is known to measure what matters of that output.

  bool is_met() const { return requirement.is_ceiling ? value <= requirement.limit : value >= requirement.limit; }
};
// One for each output that it applies to. With `each_` before the metric, the value is that of the worst row.
std::vector<Outcome> check_requirement(const Requirement& requirement, const std::vector<OutputMetrics>& metrics);
// As `OUTPUT:METRIC`.
Names metric_names(const std::vector<OutputMetrics>& metrics);
// Refuses a mistyped one before any sample is read.
void require_known(const Requirement& requirement, const Function& function, const MetricOptions& options);

}  // namespace milrun::golden
