#include "golden/verdict/compare.h"

#include <cmath>

#include "base/error.h"

namespace milrun::golden {
namespace {

bool holds_scores(const NamedDatum& output) { return std::holds_alternative<Dictionary>(output.datum); }

// The positions of the outputs that a source's can be paired with by position. A classifier's label is not among them:
// it follows from the scores, which are all that the source gives.
std::vector<int> positional_outputs(const Features& outputs) {
  const auto scores = std::ranges::find_if(outputs, holds_scores);
  const auto is_label = [&](const NamedDatum& output) {
    const auto* tensor = std::get_if<Tensor>(&output.datum);
    return scores != outputs.end() && tensor != nullptr && (tensor->dtype() == kString || tensor->dtype() == kInt64);
  };
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!is_label(outputs[i])) positions.push_back(i);
  }
  return positions;
}

// For each of the source's outputs, the program's; -1 for the keys that were saved beside a classifier's scores.
std::vector<int> pair_step(const Features& outputs, const Features& expected) {
  constexpr int kUnpaired = -2;
  std::vector<int> paired(expected.size(), kUnpaired);
  std::vector<int> spare = positional_outputs(outputs);
  const size_t positional_count = spare.size();
  for (size_t i = 0; i < expected.size(); ++i) {
    for (int j = 0; j < std::ssize(outputs); ++j) {
      const std::string& name = outputs[j].name;
      if (holds_scores(outputs[j]) && expected[i].name == name + ".keys") paired[i] = -1;
      if (expected[i].name != name && (!holds_scores(outputs[j]) || expected[i].name != name + ".values")) continue;
      paired[i] = j;
      std::erase(spare, j);
    }
  }
  const auto unpaired = static_cast<size_t>(std::ranges::count(paired, kUnpaired));
  if (unpaired > 0 && unpaired != spare.size()) throw OutputCountMismatch{positional_count, expected.size()};
  auto next = spare.begin();
  for (int& output : paired) {
    if (output == kUnpaired) output = *next++;
  }
  return paired;
}

size_t histogram_bin(double share) {
  constexpr int kDecades = 9;
  if (share == 0) return 0;
  if (!std::isfinite(share)) return kDecades + 2;
  return static_cast<size_t>(std::clamp<double>(std::floor(std::log10(share)) + kDecades + 1, 1, kDecades + 1));
}

class MapBuilder {
 public:
  explicit MapBuilder(const Shape& shape)
      : width_(shape.rank() == 0 ? 1 : shape[-1]), height_(width_ == 0 ? 0 : shape.count() / width_) {
    map_.rows = static_cast<int>(std::min<int64_t>(height_, 48));
    map_.columns = static_cast<int>(std::min<int64_t>(width_, 96));
    map_.cells.resize(static_cast<size_t>(map_.rows) * map_.columns);
  }
  void add(int64_t element, double error) {
    const int64_t row = element / width_ * map_.rows / height_;
    double& cell = map_.cells[row * map_.columns + element % width_ * map_.columns / width_];
    cell = std::max(cell, error);
  }
  ErrorMap take() { return std::move(map_); }

 private:
  int64_t width_;
  int64_t height_;
  ErrorMap map_;
};

std::shared_ptr<const Scales> scales_of(const Tensor& tensor) {
  if (tensor.dtype() == kString) return nullptr;
  const Tensor wide = tensor.as(kFp64);
  return is_float(tensor.dtype()) ? std::make_shared<Scales>(wide.values<double>(), wide.shape())
                                  : std::make_shared<Scales>(wide.values<double>());
}

OutputReport compare_labels(const Target& target, const Tensor& actual) {
  const bool equal = identical(actual.reshaped({actual.count()}), target.expected.reshaped({target.expected.count()}));
  return {.name = target.name,
          .step = target.step,
          .shape = actual.shape(),
          .expected_shape = target.expected.shape(),
          .ok = equal,
          .compared = actual.count(),
          .differing = equal ? 0 : actual.count()};
}

}  // namespace

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : INFINITY;
}

double magnitude_quantile(std::span<const double> values, double share) {
  std::vector<double> sizes;
  for (size_t i = 0; i < values.size(); i += 1 + 2 * (values.size() / policy::kMostSampled / 2)) {
    if (std::isfinite(values[i])) sizes.push_back(std::abs(values[i]));
  }
  if (sizes.empty()) return 0;
  const auto chosen = sizes.begin() + static_cast<int64_t>(share * static_cast<double>(sizes.size() - 1));
  std::ranges::nth_element(sizes, chosen);
  return *chosen;
}

bool same_shape(const Shape& a, const Shape& b) {
  return (a.rank() == 0 ? Shape{1} : a) == (b.rank() == 0 ? Shape{1} : b);
}

Tensor Target::in(const Steps& outputs) const {
  const NamedDatum& named = outputs[step][output];
  const auto* scores = std::get_if<Dictionary>(&named.datum);
  if (scores == nullptr) return named.tensor();
  return scores->values.count() == expected.count() ? scores->values.reshaped(expected.shape()) : scores->values;
}

Target target_for(const Tensor& expected) { return {.expected = expected, .scales = scales_of(expected)}; }

std::vector<Target> pair_outputs(const Steps& outputs, const Steps& expected) {
  std::vector<Target> targets;
  for (int step = 0; step < std::ssize(outputs); ++step) {
    const std::vector<int> paired = pair_step(outputs[step], expected[step]);
    for (int i = 0; i < std::ssize(paired); ++i) {
      if (paired[i] < 0) continue;
      const auto* scores = std::get_if<Dictionary>(&expected[step][i].datum);
      const Tensor& values = scores != nullptr ? scores->values : expected[step][i].tensor();
      targets.push_back({step, paired[i], i, outputs[step][paired[i]].name, values, scales_of(values)});
    }
  }
  return targets;
}

void add_expected_fp64(std::span<Target> targets, const Steps& wide, const Steps& usual) {
  for (Target& target : targets) {
    if (wide[target.step].size() != usual[target.step].size()) continue;
    const Tensor& output = wide[target.step][target.source_output].tensor();
    if (output.shape() == target.expected.shape()) target.expected_fp64 = output;
  }
}

ExpectedValues::ExpectedValues(const Target& target)
    : values_(target.expected.to_vector()),
      values_fp64_(target.expected_fp64.defined() ? target.expected_fp64.to_vector() : std::vector<double>()) {}

double ExpectedValues::distance_to(int64_t element, double value) const {
  const double plain = distance(value, values_[element]);
  return values_fp64_.empty() ? plain : std::min(plain, distance(value, values_fp64_[element]));
}

double ExpectedValues::own_error(int64_t element) const {
  const double error = values_fp64_.empty() ? 0 : distance(values_[element], values_fp64_[element]);
  return std::isfinite(error) ? error : 0;
}

OutputReport compare(const Target& target, const Tensor& actual, const std::function<double(int64_t, double)>& excess) {
  OutputReport report{target.name, target.step, actual.shape(), target.expected.shape()};
  report.ok = same_shape(actual.shape(), target.expected.shape());
  if (!report.ok) return report;

  const ExpectedValues expected(target);
  const std::vector<double> values = actual.to_vector();
  MapBuilder map(actual.shape());
  report.histogram.resize(histogram_bin(INFINITY) + 1);
  double worst_excess = -1;
  double worst_error = -1;
  double own_error = 0;
  int64_t worst = -1;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (target.is_left_out(i)) {
      ++report.left_out;
      continue;
    }
    const double error = distance(values[i], expected.values()[i]);
    const double over = excess(i, values[i]);
    ++report.compared;
    report.differing += over <= 1 ? 0 : 1;
    if (!(over <= worst_excess) || (over == worst_excess && error > worst_error)) {
      worst_excess = over;
      worst_error = error;
      worst = i;
    }
    const double share = times_over(error, target.scales->of(i));
    own_error = std::max(own_error, times_over(expected.own_error(i), target.scales->of(i)));
    report.error = std::max(report.error, share);
    ++report.histogram[histogram_bin(share)];
    if (error == 0) continue;
    report.max_abs_error = std::max(report.max_abs_error, error);
    if (expected.values()[i] != 0) {
      report.max_rel_error =
          std::max(report.max_rel_error, std::isfinite(error) ? error / std::abs(expected.values()[i]) : error);
    }
    map.add(i, error);
  }
  report.ok = report.differing == 0;
  report.map = map.take();
  if (target.expected_fp64.defined()) report.source_error = own_error;
  if (worst >= 0) {
    report.worst_index = unravel(worst, actual.shape());
    report.worst_value = values[worst];
    report.worst_expected = expected.values()[worst];
  }
  return report;
}

OutputReport compare_within_budget(const Target& target, const Tensor& actual, const Criteria& criteria) {
  if (actual.dtype() == kString || target.expected.dtype() == kString) return compare_labels(target, actual);
  const ExpectedValues expected(target);
  const bool has_budget = criteria.has_budget_for(target.name);
  return compare(target, actual, [&](int64_t i, double value) {
    // No metric measures a mask.
    if (!has_budget && !target.scales->is_mask(i))
      return std::isfinite(expected.distance_to(i, value)) ? 0.0 : INFINITY;
    if (criteria.tolerance) {
      const double size = std::isfinite(expected.values()[i]) ? std::abs(expected.values()[i]) : 0;
      return times_over(distance(value, expected.values()[i]),
                        criteria.tolerance->atol + criteria.tolerance->rtol * size);
    }
    const double allowed = target.is_discrete() ? 0 : criteria.budget * target.scales->of(i) + expected.own_error(i);
    return times_over(expected.distance_to(i, value), allowed);
  });
}

std::vector<OutputReport> compare_within_budget(std::span<const Target> targets, const Steps& outputs,
                                                const Criteria& criteria) {
  std::vector<OutputReport> reports;
  for (const Target& target : targets) reports.push_back(compare_within_budget(target, target.in(outputs), criteria));
  return reports;
}

double error_share(const Target& target, const Tensor& actual) {
  if (actual.dtype() == kString || target.expected.dtype() == kString) return compare_labels(target, actual).ok ? 0 : 1;
  if (!same_shape(actual.shape(), target.expected.shape())) return INFINITY;
  const ExpectedValues expected(target);
  const std::vector<double> values = actual.to_vector();
  double largest = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!target.is_left_out(i))
      largest = std::max(largest, times_over(expected.distance_to(i, values[i]), target.scales->of(i)));
  }
  return largest;
}

bool all_ok(std::span<const OutputReport> outputs) { return std::ranges::all_of(outputs, &OutputReport::ok); }

}  // namespace milrun::golden
