#include "golden/verdict/near_ties.h"

#include <cmath>

#include "golden/verdict/compare.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {
namespace {

// The largest error of the floats that enter a decision, as a share of their scale.
double error_of(const Tensor& right, const std::vector<double>& given) {
  const std::vector<double> values = right.to_vector();
  const Scales scales(values, right.shape());
  std::vector<std::pair<double, double>> ranges(scales.count(), {INFINITY, -INFINITY});
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    auto& [lowest, highest] = ranges[scales.group(i)];
    if (std::isfinite(values[i]))
      std::tie(lowest, highest) = std::pair(std::min(lowest, values[i]), std::max(highest, values[i]));
  }
  double largest = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    // Decisions go by differences, so the scale of many floats is at most their spread. A mask has no part in a tie.
    const double spread = ranges[scales.group(i)].second - ranges[scales.group(i)].first;
    const bool tells = std::ssize(values) > policy::kFewElements && spread > 0 && !scales.is_mask(i);
    largest =
        std::max(largest, times_over(distance(given[i], values[i]), std::min(tells ? spread : INFINITY, scales.of(i))));
  }
  return largest;
}

// An index that comes out as 2.999 is at a tie by design, on every input.
bool damages_whole_numbers(const std::vector<double>& right, const std::vector<double>& given) {
  int64_t damaged = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    const double whole = std::round(right[i]);
    const bool is_whole = std::abs(right[i] - whole) <= policy::kFoldingShare * std::abs(whole);
    damaged += is_whole && whole != 0 && given[i] != whole ? 1 : 0;
  }
  const bool all_whole = std::ranges::all_of(right, [](double value) { return value == std::trunc(value); });
  return damaged > 0 &&
         (all_whole || static_cast<double>(damaged) >= policy::kWholeShare * static_cast<double>(right.size()));
}

bool is_near(const Operation& op, const std::vector<double>& right, const std::vector<double>& given) {
  const auto is_within_step = [](double a, double b) { return distance(a, b) <= policy::kMostTiedStep; };
  const bool rounds = op.def->role == Role::kRounding || op.def->role == Role::kCast;
  return !damages_whole_numbers(right, given) && (!rounds || std::ranges::equal(right, given, is_within_step));
}

}  // namespace

NearTies::NearTies(Reference& reference, const Steps& inputs, double budget)
    : function_(&reference.shipped().function()),
      budget_(budget),
      floats_(std::make_shared<decltype(floats_)::element_type>()) {
  reference.run(Work::kFindTies, Precision::kFp64, inputs, this);
  is_recording_ = false;
  step_ = 0;
}

void NearTies::before(const Operation& op, std::span<Datum> arguments) {
  if (!decides_by_floats(*function_, op)) return;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_float((*function_)[op.arguments[i].value].type.dtype)) continue;
    auto& tensor = std::get<Tensor>(arguments[i]);
    std::vector<Tensor>& known = (*floats_)[{step_, op.index, i}];
    if (is_recording_) known.push_back(tensor);
    const size_t call = is_recording_ ? known.size() : calls_[{step_, op.index, i}]++;
    if (call >= known.size() || known[call].shape() != tensor.shape()) continue;

    const std::vector<double> right = known[call].to_vector();
    const std::vector<double> given = tensor.to_vector();
    const double error = error_of(known[call], given);
    const bool is_few = tensor.count() <= policy::kFewElements && std::isfinite(error);
    if ((error > budget_ && !is_few) || !is_near(op, right, given)) {
      all_within_budget = false;
      continue;
    }
    if (error > budget_) {
      double& needed = needed_scales[floats_name(*function_, op)];
      needed = std::max(needed, error * largest_finite_magnitude(right) / budget_);
    }
    if (first_op == nullptr && right != given) first_op = &op;
    tensor = known[call];
  }
}

}  // namespace milrun::golden
