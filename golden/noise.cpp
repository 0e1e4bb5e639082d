#include "golden/noise.h"

#include <bit>
#include <cmath>

#include "kernels/tuned/threads.h"

namespace milrun::golden {
namespace {

enum class Origin : uint8_t { kStored, kComputed };

double binade(double value) { return std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FF0000000000000); }

// The nearest multiple of a power of two.
double snap(double value, double grid) {
  const double shifter = grid * 0x1.8p52;
  return (value + shifter) - shifter;
}

template <Origin kOrigin>
Tensor moved(const Tensor& tensor, DType declared, uint64_t seed, double amplitude) {
  Tensor result = tensor.dtype() == kFp64 ? tensor.clone() : tensor.as(kFp64);
  const std::span<double> values = result.mutable_values<double>();
  const double relative_unit = ulp(1, declared);
  const double smallest_unit = ulp(0, declared);
  const bool is_plain = std::abs(amplitude) == 1;
  tuned::parallel_for(result.count(), 1 << 15, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const double value = values[i];
      const double unit = std::max(binade(value) * relative_unit, smallest_unit);
      const auto draw = static_cast<double>(static_cast<int64_t>(scramble(seed + i))) * 0x1p-64;
      double shifted = value + draw * amplitude * unit;
      bool exact = false;
      if constexpr (kOrigin == Origin::kStored) {
        // What was stored cannot say whether it was rounded. Small integers and short fractions seldom were.
        const double coarse = std::max(binade(value) * 0x1p-6, 0x1p-10);
        exact = snap(value, unit <= 1 ? std::min(coarse, 1.0) : coarse) == value &&
                (unit <= 1 || binade(value) == std::abs(value));
      } else {
        // Rounding never carries a value past one that the dtype holds, such as 0 or 1, and neither must this.
        const double nearest = snap(value, unit);
        exact = nearest == value;
        if (is_plain) shifted = nearest > value ? std::min(shifted, nearest) : std::max(shifted, nearest);
      }
      values[i] = exact || !std::isfinite(shifted) ? value : std::copysign(shifted, value);
    }
  });
  return result;
}

// Runs with noise this much stronger decide whether a step can explain what plain noise does not.
constexpr double kStepAmplitude = 4;
constexpr int kStepRunPairs = 4;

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
    const double noise = spread.noise(i) + expected.own_error(i) / kNoiseLimit + own_rounding;
    const double ratio = times_over(expected.distance_to(i, value), target.is_discrete() ? spread.noise(i) : noise);
    // An index that rounding can change at all may change to anything.
    const bool is_step = spread.moved(i) && (!is_float(exact.dtype()) || spread.reached(i, wanted, noise));
    if (ratio > kNoiseLimit && is_step) return 1.0;
    largest_ratio = std::max(largest_ratio, ratio);
    return ratio / kNoiseLimit;
  });
  report.noise_ratio = largest_ratio;
  return report;
}

}  // namespace

RoundingNoise::RoundingNoise(const Subject& subject, int run, double amplitude)
    : subject_(subject),
      function_(subject.function()),
      seed_(derive_seed(subject.options().seed, run)),
      amplitude_(amplitude) {}

// Moving the few rows that are read is far cheaper than moving an embedding table.
bool RoundingNoise::looks_up_constant(const Operation& op) const {
  return op.type == "gather" && subject_.is_constant(op.arguments[op.find_argument("x")].value);
}

void RoundingNoise::before(const Operation& op, std::span<Datum> arguments) {
  if (looks_up_constant(op)) return;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ValueId id = op.arguments[i].value;
    if (!is_float(function_[id].type.dtype) || !subject_.is_constant(id)) continue;
    const Parameter* parameter = op.def->find_parameter(op.arguments[i].name, op.opset);
    if (parameter == nullptr || parameter->decides_size) continue;
    arguments[i] = moved<Origin::kStored>(std::get<Tensor>(arguments[i]), function_[id].type.dtype,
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
    result = is_stored ? moved<Origin::kStored>(result, declared, seed, amplitude_)
                       : moved<Origin::kComputed>(result, declared, seed, amplitude_);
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
  const double floor_share = is_discrete ? 0 : 1e-6;
  const double typical_size = magnitude_quantile(exact_, 0.75) + 1e-7 * std::min(largest_finite_magnitude(exact_), 1e6);
  // Values that only ever move in whole steps say nothing about their neighbours.
  const auto is_whole = [](double value) { return value == std::trunc(value); };
  const bool only_steps = std::ranges::all_of(lowest_, is_whole) && std::ranges::all_of(highest_, is_whole);
  const double shared = (only_steps ? 0 : magnitude_quantile(move_, 0.5)) + floor_share * typical_size;
  noise_ = move_;
  for (size_t i = 0; i < noise_.size(); ++i) {
    noise_[i] += shared + (std::isfinite(exact_[i]) ? floor_share * std::abs(exact_[i]) : 0);
  }
}

bool Spread::reached(int64_t element, double value, double slack) const {
  if (!std::isfinite(value) || !std::isfinite(exact_[element])) return flipped_[element];
  return value >= lowest_[element] - slack && value <= highest_[element] + slack;
}

Sameness compare_within_noise(Subject& subject, const Steps& inputs, std::span<const Target> targets, Watcher* baseline,
                              const NoiseMaker& extra_noise) {
  Sameness result{.exact = subject.run("running at fp64", Precision::kFp64, inputs, {baseline})};
  // A label follows from scores, and a size that rounding decides is the other question's concern.
  const auto is_comparable = [&](const Target& target, const Tensor& value) {
    return value.dtype() != kString && same_shape(value.shape(), target.expected.shape());
  };
  std::vector<std::optional<Spread>> spreads(targets.size());
  for (size_t t = 0; t < targets.size(); ++t) {
    const Tensor exact = targets[t].in(result.exact);
    if (is_comparable(targets[t], exact)) spreads[t].emplace(exact.to_vector());
  }

  const auto measure = [&](int run, double amplitude) {
    RoundingNoise rounding(subject, run, amplitude);
    const std::unique_ptr<Watcher> extra = extra_noise ? extra_noise(run, amplitude) : nullptr;
    Steps noisy;
    try {
      noisy = subject.run("measuring rounding noise", Precision::kFp64, inputs, {baseline, extra.get(), &rounding});
    } catch (const Error&) {
      return;  // The noise changed a size or an index that a later op depends on.
    }
    for (size_t t = 0; t < targets.size(); ++t) {
      const Tensor value = targets[t].in(noisy);
      if (spreads[t] && is_comparable(targets[t], value)) spreads[t]->add(value.to_vector(), amplitude);
    }
  };
  const auto judge = [&] {
    result.outputs.assign(targets.size(), {});
    for (size_t t = 0; t < targets.size(); ++t) {
      if (spreads[t]) result.outputs[t] = compare_to_spread(targets[t], targets[t].in(result.exact), *spreads[t]);
    }
    return all_ok(result.outputs);
  };

  // More noise could only confirm this, and an fp32 conversion that is right nearly always ends here.
  const auto is_within_floor = [](const OutputReport& output) { return output.noise_ratio.value_or(0) <= 1; };
  if (judge() && std::ranges::all_of(result.outputs, is_within_floor)) return result;

  for (int run = 0; run < kNoiseRuns; ++run) measure(run, 1);
  // Of two opposite runs, one pushes each value towards its step.
  for (int pair = 0; !judge() && pair < kStepRunPairs; ++pair) {
    measure(kNoiseRuns + pair, kStepAmplitude);
    measure(kNoiseRuns + pair, -kStepAmplitude);
  }
  return result;
}

}  // namespace milrun::golden
