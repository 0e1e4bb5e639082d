#include "golden/verdict/noise.h"

#include <cmath>

#include "kernels/tuned/convert.h"
#include "kernels/tuned/jitter.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::golden {
namespace {

using Origin = tuned::Jitter::Origin;

// In one pass over the tensor, a tile at a time, since it may be a large weight.
Tensor moved(const Tensor& tensor, Origin origin, DType declared, uint64_t seed, double amplitude) {
  constexpr int64_t kTile = 2048;
  const tuned::Jitter jitter{
      origin, ulp(1, declared), ulp(0, declared), amplitude, policy::kShortFractionShare, policy::kShortFractionStep};

  Tensor result(kFp64, tensor.shape());
  tuned::parallel_for(result.count(), tuned::kElementsPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kTile) {
      const std::span<double> tile = result.mutable_values<double>().subspan(first, std::min(kTile, end - first));
      tuned::convert(tuned::skip_bytes(tensor.data(), byte_size(tensor.dtype(), first)), tensor.dtype(), tile.data(),
                     kFp64, std::ssize(tile));
      jitter(tile, seed + first);
    }
  });
  return result;
}

// A label follows from scores, and a size that rounding decides is the other question's concern.
bool is_comparable(const Target& target, const Tensor& value) {
  return value.dtype() != kString && same_shape(value.shape(), target.expected.shape());
}

OutputReport compare_to_spread(const Target& target, const Tensor& exact, Spread& spread) {
  const ExpectedValues expected(target);
  spread.settle(target.is_discrete());
  // A source that cannot run at fp64 has at least the rounding of its own output.
  const DType source_rounding = target.expected_fp64.defined() ? kFp64 : target.expected.dtype();
  double largest_ratio = 0;
  OutputReport report = compare(target, exact, [&](int64_t i, double value) {
    const double wanted = expected.values()[i];
    // A constant that rounding made short gets no noise, and shows wherever it is merely copied.
    if (!target.is_discrete() && value != 0 && value == round_to(wanted, kFp16) && std::isfinite(value)) return 0.0;
    const double own_rounding = std::isfinite(wanted) ? ulp(wanted, source_rounding) / 2 : 0;
    const double noise = spread.noise(i) + expected.own_error(i) / policy::kNoiseLimit + own_rounding;
    const double ratio = times_over(expected.distance_to(i, value), target.is_discrete() ? spread.noise(i) : noise);
    // An index that rounding can change at all may change to anything.
    const bool is_step = spread.moved(i) && (!is_float(exact.dtype()) || spread.reached(i, wanted, noise));
    if (ratio > policy::kNoiseLimit && is_step) return 1.0;
    largest_ratio = std::max(largest_ratio, ratio);
    return ratio / policy::kNoiseLimit;
  });
  report.noise_ratio = largest_ratio;
  return report;
}

}  // namespace

RoundingNoise::RoundingNoise(const Experiment& experiment, int run, double amplitude)
    : experiment_(experiment),
      function_(experiment.function()),
      seed_(derive_seed(experiment.seed(), run)),
      amplitude_(amplitude) {}

// Moving the few rows that are read is far cheaper than moving an embedding table.
bool RoundingNoise::looks_up_constant(const Operation& op) const {
  return op.def->role == Role::kLookup && experiment_.is_constant(op.arguments[op.find_argument("x")].value);
}

void RoundingNoise::before(const Operation& op, std::span<Datum> arguments) {
  if (looks_up_constant(op)) return;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ValueId id = op.arguments[i].value;
    if (!is_float(function_[id].type.dtype) || !experiment_.is_constant(id)) continue;
    const Parameter* parameter = op.def->find_parameter(op.arguments[i].name, op.opset);
    if (parameter == nullptr || parameter->decides_size) continue;
    arguments[i] = moved(std::get<Tensor>(arguments[i]), Origin::kStored, function_[id].type.dtype,
                         derive_seed(seed_, id), amplitude_);
  }
}

void RoundingNoise::after(Call& call) {
  const bool is_stored = looks_up_constant(call.op());
  if (!is_stored && call.op().def->nature != Nature::kArithmetic) return;
  for (int i = 0; i < std::ssize(call.results()); ++i) {
    const DType declared = call.result_dtype(i);
    if (!is_float(declared)) continue;
    auto& result = std::get<Tensor>(call.results()[i]);
    const uint64_t seed = derive_seed(~seed_, ++results_seen_);
    result = moved(result, is_stored ? Origin::kStored : Origin::kComputed, declared, seed, amplitude_);
  }
}

Spread::Spread(std::vector<double> exact)
    : exact_(std::move(exact)), move_(exact_.size()), lowest_(exact_), highest_(exact_), flipped_(exact_.size()) {}

void Spread::add(std::span<const double> moved, double amplitude) {
  for (size_t i = 0; i < exact_.size(); ++i) {
    const double move = distance(moved[i], exact_[i]);
    if (!std::isfinite(move)) {
      flipped_[i] = true;
    } else if (move > 0) {
      move_[i] = std::max(move_[i], move / std::abs(amplitude));
      lowest_[i] = std::min(lowest_[i], moved[i]);
      highest_[i] = std::max(highest_[i], moved[i]);
    }
  }
}

void Spread::settle(bool is_discrete) {
  const double floor_share = is_discrete ? 0 : policy::kFoldingShare;
  const double typical_size =
      magnitude_quantile(exact_, policy::kTypicalQuantile) +
      policy::kTypicalShareOfPeak * std::min(largest_finite_magnitude(exact_), policy::kLargestTypicalPeak);
  // Values that only ever move in whole steps say nothing about their neighbours.
  const auto is_whole = [](double value) { return value == std::trunc(value); };
  const bool only_steps = std::ranges::all_of(lowest_, is_whole) && std::ranges::all_of(highest_, is_whole);
  const double shared =
      (only_steps ? 0 : magnitude_quantile(move_, policy::kSharedMoveQuantile)) + floor_share * typical_size;
  noise_ = move_;
  for (size_t i = 0; i < noise_.size(); ++i) {
    noise_[i] += shared + (std::isfinite(exact_[i]) ? floor_share * std::abs(exact_[i]) : 0);
  }
}

bool Spread::reached(int64_t element, double value, double slack) const {
  if (!std::isfinite(value) || !std::isfinite(exact_[element])) return flipped_[element];
  return value >= lowest_[element] - slack && value <= highest_[element] + slack;
}

NoiseTest::NoiseTest(Experiment& experiment, const Steps& inputs, std::span<const Target> targets, Observer* baseline,
                     NoiseMaker extra_noise)
    : experiment_(experiment),
      inputs_(inputs),
      targets_(targets),
      baseline_(baseline),
      extra_noise_(std::move(extra_noise)),
      exact_(experiment.run(Work::kRunAtFp64, Precision::kFp64, inputs, {baseline})),
      spreads_(targets.size()) {
  for (size_t t = 0; t < targets.size(); ++t) {
    const Tensor exact = targets[t].in(exact_);
    if (is_comparable(targets[t], exact)) spreads_[t].emplace(exact.to_vector());
  }
}

void NoiseTest::measure(int run, double amplitude) {
  RoundingNoise rounding(experiment_, run, amplitude);
  const std::unique_ptr<Observer> extra = extra_noise_ ? extra_noise_(run, amplitude) : nullptr;
  Steps noisy;
  try {
    noisy = experiment_.run(Work::kMeasureNoise, Precision::kFp64, inputs_, {baseline_, extra.get(), &rounding});
  } catch (const Error&) {
    return;  // The noise changed a size or an index that a later op depends on.
  }
  for (size_t t = 0; t < targets_.size(); ++t) {
    const Tensor value = targets_[t].in(noisy);
    if (spreads_[t] && is_comparable(targets_[t], value)) spreads_[t]->add(value.to_vector(), amplitude);
  }
}

bool NoiseTest::passes() {
  outputs_.assign(targets_.size(), {});
  for (size_t t = 0; t < targets_.size(); ++t) {
    if (spreads_[t]) outputs_[t] = compare_to_spread(targets_[t], targets_[t].in(exact_), *spreads_[t]);
  }
  return all_ok(outputs_);
}

bool NoiseTest::passes_by_fewest_runs() {
  for (; !passes(); measure(plain_runs_++, 1)) {
    if (plain_runs_ == policy::kNoiseRuns) return false;
  }
  return true;
}

bool NoiseTest::passes_by_all_runs() {
  // An fp32 conversion that is right nearly always ends here.
  const auto is_within_floor = [](const OutputReport& output) { return output.noise_ratio.value_or(0) <= 1; };
  if (passes() && std::ranges::all_of(outputs_, is_within_floor)) return true;

  while (plain_runs_ < policy::kNoiseRuns) measure(plain_runs_++, 1);
  // Of two opposite runs, one pushes each value towards its step.
  for (int pair = 0; !passes(); ++pair) {
    if (pair == policy::kStepRunPairs) return false;
    measure(policy::kNoiseRuns + pair, policy::kStepAmplitude);
    measure(policy::kNoiseRuns + pair, -policy::kStepAmplitude);
  }
  return true;
}

}  // namespace milrun::golden
