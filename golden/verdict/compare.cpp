#include "golden/verdict/compare.h"

#include <Eigen/Core>
#include <bit>
#include <mutex>

#include "base/error.h"
#include "kernels/tuned/convert.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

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

constexpr int64_t kWholeBytes = 8;  // So many elements of any dtype fill them.
constexpr std::array kDecades{1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0};

size_t histogram_bin(double share) {
  if (!std::isfinite(share)) return kDecades.size() + 2;
  // The power of two leaves one of two decades, which spares a logarithm.
  const int exponent = static_cast<int>(std::bit_cast<uint64_t>(share) >> 52) - 1023;
  const auto below = static_cast<size_t>(std::clamp((exponent * 1233 >> 12) + 9, 0, 8));
  return share == 0 ? 0 : 1 + below + (share >= kDecades[below] ? 1 : 0);
}

// Calls `visit(first, values, expected, expected_fp64)` for short runs. An output may be too large to widen whole.
template <class Visit>
void for_each_run(const Target& target, const Tensor& actual, int64_t begin, int64_t end, const Visit& visit) {
  constexpr int64_t kRun = 512;
  double runs[3][kRun];
  for (; begin < end; begin += kRun) {
    const auto widened = [&](const Tensor& all, double* run) {
      const std::span<double> values(run, std::min(kRun, end - begin));
      tuned::convert(tuned::skip_bytes(all.data(), byte_size(all.dtype(), begin)), all.dtype(), run, kFp64,
                     std::ssize(values));
      return values;
    };
    const std::span<double> expected = widened(target.expected, runs[1]);
    visit(begin, widened(actual, runs[0]), expected,
          target.expected_fp64.defined() ? widened(target.expected_fp64, runs[2]) : expected);
  }
}

// What `compare` finds in some of the elements.
class PartReport {
 public:
  PartReport(const Target& target, const Shape& shape)
      : target_(target), width_(shape.rank() == 0 ? 1 : shape[-1]), height_(width_ == 0 ? 0 : shape.count() / width_) {
    ErrorMap& map = report.map;
    map = {static_cast<int>(std::min<int64_t>(height_, 48)), static_cast<int>(std::min<int64_t>(width_, 96))};
    map.cells.resize(static_cast<size_t>(map.rows) * map.columns);
    report.histogram.resize(histogram_bin(INFINITY) + 1);
  }

  // They come in order.
  void add(const Element& element, double excess) {
    const double error = distance(element.value, element.expected);
    const double scale = target_.scales->of(element.index);
    const double share = times_over(error, scale);
    ++report.compared;
    ++report.histogram[histogram_bin(share)];
    report.differing += excess <= 1 ? 0 : 1;
    if (!(excess < std::get<0>(rank_))) offer({std::isnan(excess) ? INFINITY : excess, error, -element.index}, element);
    own_error = std::max(own_error, times_over(element.own_error(), scale));
    report.error = std::max(report.error, share);
    if (element.expected != 0)
      report.max_rel_error =
          std::max(report.max_rel_error, std::isfinite(error) ? error / std::abs(element.expected) : error);
    if (element.index >= cell_end_) enter_cell(element.index);
    report.map.cells[cell_] = std::max(report.map.cells[cell_], error);
  }

  void add(const PartReport& other) {
    report.compared += other.report.compared;
    report.differing += other.report.differing;
    report.error = std::max(report.error, other.report.error);
    report.max_rel_error = std::max(report.max_rel_error, other.report.max_rel_error);
    own_error = std::max(own_error, other.own_error);
    std::ranges::transform(report.histogram, other.report.histogram, report.histogram.begin(), std::plus());
    std::ranges::transform(report.map.cells, other.report.map.cells, report.map.cells.begin(), std::ranges::max);
    offer(other.rank_, other.worst);
  }

  OutputReport report;
  double own_error = 0;
  Element worst{};

 private:
  using Rank = std::tuple<double, double, int64_t>;

  void offer(const Rank& rank, const Element& element) {
    if (rank > rank_) std::tie(rank_, worst) = std::pair(rank, element);
  }
  void enter_cell(int64_t index) {
    const int64_t column = index % width_ * report.map.columns / width_;
    cell_ = index / width_ * report.map.rows / height_ * report.map.columns + column;
    cell_end_ = index - index % width_ + ceil_div((column + 1) * width_, report.map.columns);
  }

  const Target& target_;
  int64_t width_;
  int64_t height_;
  Rank rank_{-1, -1, 0};
  int64_t cell_ = 0;
  int64_t cell_end_ = 0;
};

template <class Excess>
OutputReport compare_by(const Target& target, const Tensor& actual, const Excess& excess) {
  if (!same_shape(actual.shape(), target.expected.shape()))
    return {target.name, target.step, actual.shape(), target.expected.shape(), false};
  PartReport all(target, actual.shape());
  std::mutex mutex;
  tuned::parallel_for(ceil_div(actual.count(), kWholeBytes), tuned::grain_of(kWholeBytes),
                      [&](int64_t begin, int64_t end) {
                        PartReport part(target, actual.shape());
                        for_each_run(target, actual, begin * kWholeBytes, std::min(end * kWholeBytes, actual.count()),
                                     [&](int64_t first, auto values, auto expected, auto wide) {
                                       for (int64_t i = 0; i < std::ssize(values); ++i) {
                                         const Element element{first + i, values[i], expected[i], wide[i]};
                                         if (!target.is_left_out(element.index)) part.add(element, excess(element));
                                       }
                                     });
                        const std::scoped_lock lock(mutex);
                        all.add(part);
                      });
  OutputReport report = std::move(all.report);
  std::tie(report.name, report.step, report.shape, report.expected_shape) =
      std::tie(target.name, target.step, actual.shape(), target.expected.shape());
  report.ok = report.differing == 0;
  report.left_out = actual.count() - report.compared;
  if (target.expected_fp64.defined()) report.source_error = all.own_error;
  if (report.compared == 0) return report;
  report.max_abs_error = std::ranges::max(report.map.cells);
  report.worst_index = unravel(all.worst.index, actual.shape());
  report.worst_value = all.worst.value;
  report.worst_expected = all.worst.expected;
  return report;
}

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

OutputReport compare(const Target& target, const Tensor& actual, const std::function<double(const Element&)>& excess) {
  return compare_by(target, actual, excess);
}

OutputReport compare_within_budget(const Target& target, const Tensor& actual, const Criteria& criteria) {
  if (actual.dtype() == kString || target.expected.dtype() == kString) return compare_labels(target, actual);
  const bool has_budget = criteria.has_budget_for(target.name);
  const bool is_discrete = target.is_discrete();
  return compare_by(target, actual, [&](const Element& each) {
    // No metric measures a mask.
    if (!has_budget && !target.scales->is_mask(each.index))
      return std::isfinite(each.nearest_distance()) ? 0.0 : INFINITY;
    if (criteria.tolerance) {
      const double size = std::isfinite(each.expected) ? std::abs(each.expected) : 0;
      return times_over(distance(each.value, each.expected),
                        criteria.tolerance->atol + criteria.tolerance->rtol * size);
    }
    const double allowed = is_discrete ? 0 : criteria.budget * target.scales->of(each.index) + each.own_error();
    return times_over(each.nearest_distance(), allowed);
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
  std::vector<double> by_group(target.scales->count());
  const bool is_plain = by_group.size() == 1 && target.left_out.empty() && !target.expected_fp64.defined();
  for_each_run(target, actual, 0, actual.count(), [&](int64_t first, auto values, auto expected, auto wide) {
    using Run = Eigen::Map<const Eigen::ArrayXd>;
    const auto gaps = (Run(values.data(), std::ssize(values)) - Run(expected.data(), std::ssize(values))).abs();
    if (is_plain && std::isfinite(gaps.sum())) {
      by_group[0] = std::max(by_group[0], gaps.maxCoeff());
      return;
    }
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      double& largest = by_group[target.scales->group(first + i)];
      if (!target.is_left_out(first + i))
        largest = std::max(largest, Element{first + i, values[i], expected[i], wide[i]}.nearest_distance());
    }
  });
  double largest = 0;
  for (int group = 0; group < std::ssize(by_group); ++group)
    largest = std::max(largest, times_over(by_group[group], target.scales->of_group(group)));
  return largest;
}

bool all_ok(std::span<const OutputReport> outputs) { return std::ranges::all_of(outputs, &OutputReport::ok); }

}  // namespace milrun::golden
