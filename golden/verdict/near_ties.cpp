#include "golden/verdict/near_ties.h"

#include <cmath>

#include "golden/verdict/compare.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {
namespace {

class CandidateKeeper : public SourceListener {
 public:
  explicit CandidateKeeper(std::map<int64_t, std::vector<Tensor>>& by_count) : by_count_(by_count) {}

  Id on_input(const Tensor& value) override { return keep(value); }
  Id on_weight(const std::string& /*name*/, const Tensor& /*value*/) override { return count_++; }
  Id on_result(const SourceOp& /*op*/, const std::vector<Id>& /*arguments*/, const std::string& /*name*/,
               const Tensor& value) override {
    return keep(value);
  }
  void on_output(Id /*id*/) override {}

 private:
  // Decisions tend to come last, so the earliest values make room.
  Id keep(const Tensor& value) {
    if (!is_float(value.dtype()) || !by_count_.contains(value.count())) return count_++;
    std::vector<Tensor>& kept = by_count_[value.count()];
    if (!kept.empty() && kept.size() * value.size_bytes() > policy::kMostTwinBytes / by_count_.size())
      kept.erase(kept.begin());
    kept.push_back(value.clone());
    return count_++;
  }

  std::map<int64_t, std::vector<Tensor>>& by_count_;
  Id count_ = 0;
};

// Errors in the floats that enter a decision, as shares of their scale.
class FloatErrors {
 public:
  explicit FloatErrors(const Tensor& exact) : values_(exact.to_vector()), scales_(values_, exact.shape()) {
    std::vector<std::pair<double, double>> ranges(scales_.count(), {INFINITY, -INFINITY});
    for (int64_t i = 0; i < std::ssize(values_); ++i) {
      auto& [lowest, highest] = ranges[scales_.kind(i)];
      if (!std::isfinite(values_[i])) continue;
      lowest = std::min(lowest, values_[i]);
      highest = std::max(highest, values_[i]);
    }
    for (int kind = 0; kind < scales_.count(); ++kind) {
      const double spread = ranges[kind].second - ranges[kind].first;
      const bool tells = std::ssize(values_) >= policy::kFewestForSpread && spread > 0;
      scale_of_kind_.push_back(tells ? std::min(spread, scales_.of_kind(kind)) : scales_.of_kind(kind));
    }
  }

  // It stops once above `enough`. A mask has no part in a tie.
  double of(const Tensor& other, double enough = INFINITY) const {
    double largest = 0;
    for (int64_t i = 0; i < std::ssize(values_) && largest <= enough; ++i) {
      const double scale = scales_.is_mask(i) ? scales_.of(i) : scale_of_kind_[scales_.kind(i)];
      largest = std::max(largest, times_over(distance(other.at(i), values_[i]), scale));
    }
    return largest;
  }
  // What the source's own rounding at fp32 may add.
  double floor() const { return policy::kTiedFloatsFloor * times_over(scales_.of_kind(0), scale_of_kind_[0]); }

 private:
  std::vector<double> values_;
  Scales scales_;
  std::vector<double> scale_of_kind_;
};

// An index that comes out as 2.999 is at a tie by design, on every input.
bool damages_whole_numbers(const std::vector<double>& right, const std::vector<double>& given) {
  int64_t damaged = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    const double whole = std::round(right[i]);
    const bool is_whole = std::abs(right[i] - whole) <= policy::kWholeTolerance * std::abs(whole);
    damaged += is_whole && whole != 0 && given[i] != whole ? 1 : 0;
  }
  const bool all_whole = std::ranges::all_of(right, [](double value) { return value == std::trunc(value); });
  return damaged > 0 &&
         (all_whole || static_cast<double>(damaged) >= policy::kWholeShare * static_cast<double>(right.size()));
}

bool is_near(const Operation& op, const Tensor& right, const Tensor& given) {
  const std::vector<double> rights = right.to_vector();
  const std::vector<double> givens = given.to_vector();
  const auto is_within_step = [](double a, double b) { return distance(a, b) <= policy::kMostTiedStep; };
  const bool rounds = op.def->role == Role::kRounding || op.def->role == Role::kCast;
  return !damages_whole_numbers(rights, givens) && (!rounds || std::ranges::equal(rights, givens, is_within_step));
}

// A threshold was most likely written with few digits, and the source has it at fp32.
Tensor as_written(const Tensor& threshold) {
  const double stored = threshold.at(0);
  if (threshold.dtype() != kFp16 || stored == std::trunc(stored) || !std::isfinite(stored)) return threshold;
  for (double unit = std::pow(10, -std::floor(std::log10(std::abs(stored))));; unit *= 10) {
    const double written = std::round(stored * unit) / unit;
    if (round_to(written, kFp16) == stored) return Tensor::full(kFp32, threshold.shape(), written);
  }
}

}  // namespace

NearTies::NearTies(Experiment& experiment, const Steps& inputs, const Steps& source_inputs, double budget)
    : experiment_(experiment), budget_(budget) {
  if (experiment.source() != nullptr) {
    experiment.run(Work::kFindTies, experiment.precision_on_trial(), inputs, {this});
    CandidateKeeper keeper(candidates_);
    experiment.trace_source(source_inputs, /*at_fp64=*/false, keeper);
  }
  stage_ = Stage::kMatch;
  experiment.run(Work::kFindTies, Precision::kFp64, inputs, {this});
  candidates_.clear();
  stage_ = Stage::kSettle;
  settled_ = experiment.run(Work::kFindTies, experiment.precision_on_trial(), inputs, {this});
  stage_ = Stage::kDone;
}

void NearTies::begin_step(int step, const Features& /*inputs*/) {
  if (step == 0) calls_.clear();
}

void NearTies::before(const Operation& op, std::span<Datum> arguments) {
  const Function& function = experiment_.function();
  if (!decides_by_floats(function, op)) return;
  const size_t call = calls_[op.index]++;
  bool follows_source = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ValueId id = op.arguments[i].value;
    if (!is_float(function[id].type.dtype) || experiment_.is_constant(id)) continue;
    auto& given = std::get<Tensor>(arguments[i]);
    std::vector<Floats>& known = floats_[{op.index, i}];
    if (stage_ == Stage::kFindSizes) candidates_.try_emplace(given.count());
    if (stage_ == Stage::kMatch) match(known.emplace_back(), given);
    if (call >= known.size() || known[call].exact.shape() != given.shape()) continue;
    if (stage_ == Stage::kSettle) settle(op, known[call], given);
    if (stage_ == Stage::kDone && known[call].twin.defined()) given = known[call].twin;
    follows_source |= known[call].twin.defined();
  }
  for (size_t i = 0; follows_source && i < arguments.size(); ++i) {
    const Tensor& constant = function[op.arguments[i].value].constant;
    if (constant.defined() && constant.count() == 1 && is_float(constant.dtype())) arguments[i] = as_written(constant);
  }
}

void NearTies::match(Floats& floats, Tensor& given) const {
  floats.exact = given;
  if (!candidates_.contains(given.count())) return;
  const FloatErrors errors(given);
  double nearest = budget_;
  for (const Tensor& candidate : candidates_.at(given.count())) {
    if (const double error = errors.of(candidate, nearest); error <= nearest) {
      nearest = error;
      floats.twin = candidate.reshaped(given.shape());
    }
  }
  if (floats.twin.defined()) given = floats.twin;
}

void NearTies::settle(const Operation& op, Floats& floats, Tensor& given) {
  const Tensor right = floats.twin.defined() ? floats.twin : floats.exact;
  if (FloatErrors(right).of(given) > budget_ || !is_near(op, right, given)) {
    all_within_budget_ = false;
    floats.twin = {};
    return;
  }
  const FloatErrors errors(floats.exact);
  floats_are_right_ &= errors.of(right) <= policy::kTiedFloatsLimit * errors.of(given) + errors.floor();
  if (first_op_ == nullptr && right.to_vector() != given.to_vector()) first_op_ = &op;
  given = right;
}

}  // namespace milrun::golden
