#include "golden/verdict/noise.h"

#include <array>
#include <atomic>
#include <bit>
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
  const tuned::Jitter jitter{origin, ulp(1, declared), ulp(0, declared), amplitude};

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

// The elements of a mask were one number before they were rounded, so they are off by one amount. Beside
// one that fp32 holds, nothing else counts, and it stays.
void move_mask_as_one(const Tensor& stored, DType declared, Tensor& noisy) {
  const std::span<double> values = noisy.mutable_values<double>();
  const auto peak = std::ranges::max_element(values, {}, [](double x) { return std::isfinite(x) ? std::abs(x) : 0; });
  if (peak == values.end() || !std::isfinite(*peak) || ulp(*peak, declared) <= 1) return;
  const double fill = stored.at(peak - values.begin());
  const double moved_fill = declared == kFp16 ? *peak : fill;
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = stored.at(i) == fill ? moved_fill : values[i];
}

// For each power of two, the median of the moves that are not much larger.
class LikeMoves {
 public:
  explicit LikeMoves(std::vector<double> moves) {
    std::ranges::sort(moves);
    for (size_t binade = 0; binade < medians_.size() && !moves.empty(); ++binade) {
      const double limit = policy::kLikeMoveFactor * std::bit_cast<float>(static_cast<uint32_t>(binade << 23));
      const auto like = std::ranges::upper_bound(moves, limit) - moves.begin();
      medians_[binade] = like > 0 ? moves[(like - 1) / 2] : 0;
    }
  }
  double median_for(double move) const {
    return medians_[std::bit_cast<uint32_t>(static_cast<float>(std::min(move, 1e38))) >> 23];
  }

 private:
  std::array<double, 255> medians_{};
};

template <class Visit>
void for_each_sampled(size_t count, const Visit& visit) {
  for (size_t i = 0; i < count; i += 1 + 2 * (count / policy::kMostSampled / 2)) visit(static_cast<int64_t>(i));
}

// The median allowance of the group that has the widest.
double smallest_fault(const Target& target, const Spread& spread, double floor_share) {
  std::vector<std::vector<double>> noises(target.scales->count());
  for_each_sampled(spread.exact().size(), [&](int64_t i) {
    if (target.scales->of(i) > 0) noises[target.scales->group(i)].push_back(spread.noise(i) / target.scales->of(i));
  });
  double widest = 0;
  for (const std::vector<double>& shares : noises) widest = std::max(widest, magnitude_quantile(shares, 0.5));
  // A fault would have drawn every run, and the largest of n moves grows as the root of log n.
  const double all_runs = policy::kNoiseRuns + policy::kJumpRunPairs;
  const double growth =
      spread.runs() == 0 ? 1 : std::sqrt(std::log1p(all_runs) / std::log1p(std::min<double>(spread.runs(), all_runs)));
  return policy::kNoiseLimit * (growth * widest + floor_share);
}

// A label follows from scores, and a size that rounding decides is the other question's concern.
bool is_comparable(const Target& target, const Tensor& value) {
  return value.dtype() != kString && same_shape(value.shape(), target.expected.shape());
}

// In one run an element may hardly move by chance, so each moves at least as far as is usual among those of its size.
std::vector<double> with_usual_moves(const std::vector<double>& exact, std::vector<double> moved, bool is_discrete) {
  const auto binade_of = [&](size_t i) {
    return std::bit_cast<uint32_t>(std::abs(static_cast<float>(std::clamp(exact[i], -1e38, 1e38)))) >> 23;
  };
  const auto has_moved = [&](size_t i) {
    return !is_discrete && moved[i] != exact[i] && std::isfinite(moved[i] - exact[i]);
  };
  std::vector<std::vector<double>> moves(256);
  for (size_t i = 0; i < exact.size(); ++i) {
    if (has_moved(i) && moves[binade_of(i)].size() < policy::kMostSampled)
      moves[binade_of(i)].push_back(moved[i] - exact[i]);
  }
  std::vector<double> usual;
  for (auto binade = moves.begin(); binade != moves.end(); ++binade) {
    std::vector<double> like = *binade;
    for (auto above = binade + 1; !like.empty() && like.size() < policy::kFewestLikeMoves && above != moves.end();
         ++above)
      like.insert(like.end(), above->begin(), above->end());
    usual.push_back(magnitude_quantile(like, 0.5));
  }
  for (size_t i = 0; i < exact.size(); ++i) {
    if (has_moved(i) && std::abs(moved[i] - exact[i]) < usual[binade_of(i)])
      moved[i] = exact[i] + std::copysign(usual[binade_of(i)], moved[i] - exact[i]);
  }
  return moved;
}

OutputReport compare_to_spread(const Target& target, const Tensor& exact, Spread& spread, double floor_share) {
  const bool is_discrete = target.is_discrete();
  spread.settle(is_discrete, *target.scales);
  // A source that cannot run at fp64 has at least the rounding of its own output.
  const DType source_rounding = target.expected_fp64.defined() ? kFp64 : target.expected.dtype();
  std::atomic<double> largest_ratio = 0;
  OutputReport report = compare(target, exact, [&](const Element& each) {
    const auto& [i, value, wanted, wanted_fp64] = each;
    // A constant that rounding made short gets no noise, and shows wherever it is merely copied.
    const bool is_short = std::countr_zero(std::bit_cast<uint64_t>(value)) >= 52 - 10;
    if (is_short && !is_discrete && value != 0 && value == round_to(wanted, kFp16) && std::isfinite(value)) return 0.0;
    const double own_rounding = std::isfinite(wanted) ? ulp(wanted, source_rounding) / 2 : 0;
    const double noise =
        spread.noise(i) + each.own_error() / policy::kNoiseLimit + own_rounding + floor_share * target.scales->of(i);
    const double ratio = times_over(each.nearest_distance(), is_discrete ? spread.noise(i) : noise);
    // An index that rounding can change at all may change to anything.
    if (ratio > policy::kNoiseLimit && spread.moved(i) &&
        (!is_float(exact.dtype()) || spread.reached(i, wanted, noise)))
      return 1.0;
    for (double seen = largest_ratio; ratio > seen && !largest_ratio.compare_exchange_weak(seen, ratio);) {
    }
    return ratio / policy::kNoiseLimit;
  });
  report.noise_ratio = largest_ratio;
  if (!target.is_discrete()) report.smallest_fault = smallest_fault(target, spread, floor_share);
  return report;
}

}  // namespace

RoundingNoise::RoundingNoise(const Reference& reference, int run, double amplitude, Look look)
    : reference_(reference),
      experiment_(reference.experiment()),
      unknowns_(reference.noise(run, amplitude)),
      function_(experiment_.function()),
      seed_(derive_seed(experiment_.seed(), run)),
      amplitude_(amplitude),
      look_(look) {}

// Moving the few rows that are read is far cheaper than moving an embedding table.
std::optional<ValueId> RoundingNoise::table_of(const Operation& op) const {
  if (op.def->role != Role::kLookup) return std::nullopt;
  const ValueId id = op.arguments[op.find_argument("x")].value;
  return experiment_.is_constant(id) ? std::optional(id) : std::nullopt;
}

Tensor RoundingNoise::moved_constant(const Tensor& elements, ValueId id, uint64_t seed) const {
  if (function_[id].constant.defined() && looks_exact(function_[id].constant, function_[id].type.dtype))
    return elements;
  const DType dtype = look_ == Look::kCloser && reference_.is_restored(id) ? kFp32 : function_[id].type.dtype;
  Tensor noisy = moved(elements, Origin::kStored, dtype, seed, amplitude_);
  if (look_ == Look::kCloser) move_mask_as_one(elements, dtype, noisy);
  return noisy;
}

void RoundingNoise::before(const Operation& op, std::span<Datum> arguments) {
  if (unknowns_) unknowns_->before(op, arguments);
  for (size_t i = 0; i < arguments.size() && !table_of(op); ++i) {
    const ValueId id = op.arguments[i].value;
    if (!is_float(function_[id].type.dtype) || !experiment_.is_constant(id)) continue;
    const Parameter* parameter = op.def->find_parameter(op.arguments[i].name, op.opset);
    if (parameter != nullptr && !parameter->decides_size)
      arguments[i] = moved_constant(std::get<Tensor>(arguments[i]), id, derive_seed(seed_, id));
  }
}

void RoundingNoise::after(Call& call) {
  const std::optional<ValueId> table = table_of(call.op());
  if (!table && call.op().def->nature != Nature::kArithmetic) return;
  for (int i = 0; i < std::ssize(call.results()); ++i) {
    const DType declared = call.result_dtype(i);
    if (!is_float(declared)) continue;
    auto& result = std::get<Tensor>(call.results()[i]);
    const uint64_t seed = derive_seed(~seed_, ++results_seen_);
    result = table ? moved_constant(result, *table, seed)
                   : moved(result, Origin::kComputed, look_ == Look::kCloser ? kFp32 : declared, seed, amplitude_);
  }
}

Spread::Spread(std::vector<double> exact)
    : exact_(std::move(exact)), move_(exact_.size()), lowest_(exact_), highest_(exact_), flipped_(exact_.size()) {}

void Spread::add(std::span<const double> moved, double amplitude) {
  ++runs_;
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

void Spread::settle(bool is_discrete, const Scales& scales) {
  // Values that only ever move in jumps say nothing about their neighbours.
  const auto is_whole = [](double value) { return value == std::trunc(value); };
  const bool only_jumps = std::ranges::all_of(lowest_, is_whole) && std::ranges::all_of(highest_, is_whole);
  std::vector<double> all_moves;
  std::vector<std::vector<double>> moves(scales.count());
  std::vector<std::vector<double>> sizes(scales.count());
  for_each_sampled(exact_.size(), [&](int64_t i) {
    sizes[scales.group(i)].push_back(exact_[i]);
    if (move_[i] > 0 && !only_jumps) all_moves.push_back(moves[scales.group(i)].emplace_back(move_[i]));
  });
  const LikeMoves like(std::move(all_moves));

  const double floor_share = is_discrete ? 0 : policy::kFoldingShare;
  std::vector<double> usual_move;
  std::vector<double> folding;
  for (int group = 0; group < scales.count(); ++group) {
    // Where few elements move at all, those that do are jumps.
    const bool few_move =
        static_cast<double>(moves[group].size()) < policy::kFewestMoving * static_cast<double>(sizes[group].size());
    usual_move.push_back(few_move ? 0 : magnitude_quantile(moves[group], 0.5));
    const double peak = std::min(scales.of_group(group), policy::kLargestTypicalPeak);
    folding.push_back(floor_share * (magnitude_quantile(sizes[group], policy::kTypicalQuantile) +
                                     policy::kTypicalShareOfPeak * peak));
  }
  noise_ = move_;
  for (int64_t i = 0; i < std::ssize(noise_); ++i) {
    const int group = scales.group(i);
    // What should cancel to zero is all folding error, however little it moves.
    const bool has_all_folding = move_[i] == 0 || std::abs(exact_[i]) <= policy::kNoiseLimit * folding[group];
    noise_[i] += move_[i] == 0 ? usual_move[group] : like.median_for(move_[i]);
    noise_[i] += has_all_folding ? folding[group] : std::min(folding[group], policy::kMostFoldingMoves * move_[i]);
    noise_[i] += std::isfinite(exact_[i]) ? floor_share * std::abs(exact_[i]) : 0;
  }
}

bool Spread::reached(int64_t element, double value, double slack) const {
  if (!std::isfinite(value) || !std::isfinite(exact_[element])) return flipped_[element];
  return value >= lowest_[element] - slack && value <= highest_[element] + slack;
}

bool is_within_rounding(std::span<const Target> targets, const Steps& wide, const Steps& rounded) {
  return std::ranges::all_of(targets, [&](const Target& target) {
    if (target.expected.dtype() == kString) return compare_within_budget(target, target.in(wide), {}).ok;
    if (!is_comparable(target, target.in(wide)) || !is_comparable(target, target.in(rounded))) return false;
    Spread spread(target.in(wide).to_vector());
    spread.add(with_usual_moves(spread.exact(), target.in(rounded).to_vector(), target.is_discrete()), 1);
    return compare_to_spread(target, target.in(wide), spread, policy::kRepeatableShare / policy::kNoiseLimit).ok;
  });
}

NoiseTest::NoiseTest(Reference& reference, const Steps& inputs, std::span<const Target> targets)
    : reference_(reference),
      inputs_(inputs),
      targets_(targets),
      exact_(reference.run(Work::kRunAtFp64, Precision::kFp64, inputs)),
      spreads_(targets.size()) {}

void NoiseTest::look(Look look) {
  look_ = look;
  plain_runs_ = 0;
  for (size_t t = 0; t < targets_.size(); ++t) {
    const Tensor exact = targets_[t].in(exact_);
    if (is_comparable(targets_[t], exact)) spreads_[t].emplace(exact.to_vector());
  }
}

void NoiseTest::measure(int run, double amplitude) {
  RoundingNoise rounding(reference_, run, amplitude, look_);
  Steps noisy;
  try {
    noisy = reference_.run(Work::kMeasureNoise, Precision::kFp64, inputs_, &rounding);
  } catch (const Error&) {
    return;  // The noise changed a size or an index that a later op depends on.
  }
  for (size_t t = 0; t < targets_.size(); ++t) {
    const Tensor value = targets_[t].in(noisy);
    if (spreads_[t] && is_comparable(targets_[t], value)) spreads_[t]->add(value.to_vector(), amplitude);
  }
}

bool NoiseTest::passes(double least_share) {
  outputs_.assign(targets_.size(), {});
  for (size_t t = 0; t < targets_.size(); ++t) {
    if (spreads_[t])
      outputs_[t] =
          compare_to_spread(targets_[t], targets_[t].in(exact_), *spreads_[t], least_share / policy::kNoiseLimit);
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
  // Of two opposite runs, one pushes each value towards its jump.
  for (int pair = 0; !passes(); ++pair) {
    if (pair == policy::kJumpRunPairs) return false;
    measure(policy::kNoiseRuns + pair, policy::kJumpAmplitude);
    measure(policy::kNoiseRuns + pair, -policy::kJumpAmplitude);
  }
  return true;
}

}  // namespace milrun::golden
