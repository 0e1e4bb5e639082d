#include "golden/verdict/matcher.h"

#include <bit>
#include <bitset>
#include <cmath>

#include "golden/verdict/compare.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {
namespace {

constexpr float kSmallestFp16 = 0x1p-24F;

// Of fp16. coremltools keeps a tiny number from becoming zero, so anything may be behind the smallest.
float half_unit(float value) {
  const auto binade = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
  return std::max(binade * 0x1p-11F, std::abs(value) == kSmallestFp16 ? kSmallestFp16 : kSmallestFp16 / 2);
}

// Equal values round alike, so only distinct ones average their errors out.
double count_distinct(std::span<const float> values) {
  std::bitset<1 << 16> seen;
  for (const float value : values) seen.set(std::bit_cast<uint32_t>(value) * 0x9E3779B1U >> 16);
  return static_cast<double>(seen.count());
}

class Matcher {
 public:
  Matcher(const Tensor& stored, const Radii& radii, std::span<const Candidate> candidates)
      : stored_(stored.reshaped({stored.count()})),
        radii_(radii),
        candidates_(candidates),
        count_(stored.count()),
        row_(stored.rank() > 1 ? count_ / stored.shape()[0] : 1),
        last_axis_(stored.rank() > 1 ? stored.shape()[-1] : 1) {}

  Original find() {
    Original found = best_of(0);
    if (!found.values.defined()) found = join_runs();
    for (const int64_t part : {count_, row_}) {
      if (!found.values.defined() && part >= policy::kSmallestSlice) found = best_of(part);
    }
    if (!found.values.defined() || radii_.empty()) return found;
    found.is_near = identical(found.values.as(kFp16), stored_.as(kFp16));
    // Compression's errors are large enough to hide a factor, but they average out.
    const int64_t sampled = std::min<int64_t>(count_, policy::kMostSampled);
    const Tensor sample = found.values.reshaped({sampled}).as(kFp32);
    const Fit fit = fit_factor(sample.values<float>(), 0, count_distinct(sample.values<float>()));
    if (std::abs(fit.factor - 1) <= policy::kNoiseLimit * fit.slack + half_unit(1)) return found;
    return {fitted(found.values, count_).values, found.name, {fit.slack}, false};
  }

 private:
  struct Fit {
    double factor;
    double slack;
  };

  // All of it is widened only once a glance has not settled the matter.
  std::span<const float> ours(int64_t count) {
    if (!widened_.defined() || widened_.count() < count) widened_ = stored_.reshaped({count}).as(kFp32);
    return widened_.values<float>().first(count);
  }
  float radius(int64_t i, float value) const {
    return radii_.empty() ? half_unit(value) : radii_[i] + 2 * half_unit(value);
  }

  // The converter folds at fp32, and may round a near half the other way.
  bool is_within_reach(int64_t i, float value, double theirs) {
    if (!peak_) peak_ = survey_of(stored_).peak;
    return std::isinf(value) ? round_to(theirs, kFp16) == value
                             : std::abs(theirs - value) <= radius(i, value) + policy::kFoldingShare * *peak_;
  }

  // Of rounding, how many elements are not bit for bit the same. Otherwise the squared differences, in radii.
  double misfit(const Tensor& head, bool is_fitted) {
    const bool is_strict = radii_.empty() && !is_fitted;
    if (is_strict && identical(head.as(kFp16), stored_.reshaped(head.shape()))) return 0;
    const Tensor widened = head.as(kFp32);
    const std::span<const float> theirs = widened.values<float>();
    const std::span<const float> values = ours(head.count());
    double total = 0;
    for (int64_t i = 0; is_strict && i < head.count(); ++i) {
      if (!is_within_reach(i, values[i], theirs[i])) return INFINITY;
      total += std::abs(theirs[i] - values[i]) > half_unit(values[i]) ? 1 : 0;
    }
    if (is_strict) return total;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < std::ssize(theirs); ++i) {
      const float share = (theirs[i] - values[i]) / radius(i, values[i]);
      total += share * share;
    }
    return std::isnan(total) ? INFINITY : total;
  }

  Fit fit_factor(std::span<const float> theirs, int64_t first, double distinct) {
    const std::span<const float> values = ours(first + std::ssize(theirs)).subspan(first);
    double own = 0;
    double shared = 0;
    double lost = 0;
    for (int64_t i = 0; i < std::ssize(theirs); ++i) {
      own += double{values[i]} * values[i];
      shared += double{values[i]} * theirs[i];
      lost += values[i] != 0 ? std::pow(radius(first + i, values[i]), 2) / 3 : 0;
    }
    if (own == 0) return {0, 0};
    return {own / shared, std::sqrt(lost / own / std::min<double>(distinct, theirs.size())) + lost / own / 2};
  }

  // With a factor for each `part` of the elements.
  Original fitted(const Tensor& head, int64_t part) {
    Original result{head.dtype() == kFp32 ? head.clone() : head.as(kFp32)};
    const std::span<float> theirs = result.values.mutable_values<float>();
    const double distinct = count_distinct(theirs);
    ours(head.count());
    for (int64_t first = 0; first < head.count(); first += part) {
      const std::span<float> elements = theirs.subspan(first, std::min(part, head.count() - first));
      const Fit fit = fit_factor(elements, first, distinct);
      for (float& element : elements) element = static_cast<float>(element * fit.factor);
      result.slack.push_back(fit.slack);
    }
    return result;
  }

  // Ever longer glances rule out nearly every candidate at little cost. With a `part` of 0, no factor is fitted.
  std::pair<double, Original> try_out(const Candidate& candidate, bool transposed, int64_t part) {
    for (int64_t glance = policy::kSmallestSlice;; glance *= policy::kSmallestSlice) {
      const int64_t count = glance * policy::kSmallestSlice > count_ ? count_ : glance;
      const Tensor head = candidate.head(count, transposed);
      Original original = part == 0 ? Original{head} : fitted(head, part);
      const double found = misfit(original.values, part > 0);
      const double outliers = count < count_ ? policy::kGlanceAllowance : 0;
      if (found > policy::kMostMisfit * static_cast<double>(count) + outliers) return {INFINITY, {}};
      if (count == count_) return {found, std::move(original)};
    }
  }

  Original best_of(int64_t part) {
    std::multimap<double, Original> fits;
    for (const Candidate& candidate : candidates_) {
      for (const bool transposed : {false, true}) {
        if (candidate.values.count() != count_ || (transposed && candidate.values.rank() != 2)) continue;
        auto [misfit, original] = try_out(candidate, transposed, part);
        original.name = candidate.name;
        if (original.values.defined()) fits.emplace(misfit, std::move(original));
      }
    }
    if (fits.empty()) return {};
    fits.erase(fits.upper_bound(fits.begin()->first * policy::kRivalMisfit), fits.end());
    // Several epsilons become the smallest fp16. Noise on the largest of them covers the others.
    const auto size_of = [](const auto& fit) { return std::abs(fit.second.values.at(0)); };
    Original best = (count_ == 1 ? std::ranges::max_element(fits, {}, size_of) : fits.begin())->second;
    for (const auto& [misfit, rival] : fits) {
      if (part == 0 && rival.values.data() != best.values.data() && !identical(rival.values, best.values))
        cover(rival.values, best);
    }
    return best;
  }

  void cover(const Tensor& rival, Original& best) const {
    best.slack.resize(count_ / row_);
    for (int64_t row = 0; row < std::ssize(best.slack); ++row) {
      double gap = 0;
      double size = 0;
      for (int64_t i = row * row_; i < (row + 1) * row_; ++i) {
        gap += std::pow(rival.at(i) - best.values.at(i), 2);
        size += std::pow(best.values.at(i), 2);
      }
      if (size > 0) best.slack[row] = std::max(best.slack[row], std::sqrt(gap / size));
    }
  }

  // As of weights that were split or joined, or whose gates were put in another order.
  Original join_runs() {
    const int64_t shortest = policy::kSmallestSlice * (radii_.empty() ? 1 : policy::kSmallestSlice);
    const std::span<const float> values = ours(count_);
    Original joined{Tensor(kFp32, {count_})};
    for (int64_t first = 0, longest = 0; first < count_; first += std::exchange(longest, 0)) {
      for (const auto& [name, theirs, factors, is_by_row] : candidates_) {
        if (!factors.empty() || (theirs.rank() > 1 ? theirs.shape()[-1] : 1) != last_axis_) continue;
        for (int64_t start = 0; start + longest < theirs.count() && first + longest < count_; start += last_axis_) {
          const int64_t most = std::min(count_ - first, theirs.count() - start);
          int64_t run = 0;
          while (run < most && is_within_reach(first + run, values[first + run], theirs.at(start + run))) ++run;
          if (run - run % last_axis_ <= longest) continue;
          longest = run - run % last_axis_;
          joined.name = name;
          for (int64_t i = 0; i < longest; ++i) joined.values.set(first + i, theirs.at(start + i));
        }
      }
      if (longest < shortest) return {};
    }
    return joined;
  }

  Tensor stored_;
  const Radii& radii_;
  std::span<const Candidate> candidates_;
  int64_t count_;
  int64_t row_;
  int64_t last_axis_;
  Tensor widened_;
  std::optional<double> peak_;
};

}  // namespace

bool looks_exact(const Tensor& constant, DType declared) {
  for (int64_t i = 0; i < constant.count(); ++i) {
    const double value = std::abs(constant.at(i));
    if (value == 0 || value == 1 || !std::isfinite(value)) continue;
    const double binade = std::exp2(std::ilogb(value));
    // A subnormal is short whatever it was.
    const double grid = std::max(binade * policy::kShortFractionShare, ulp(0, declared) / ulp(1, declared));
    if (ulp(value, declared) > 1 ? value != binade : std::fmod(value, std::min(grid, 1.0)) != 0) return false;
  }
  return true;
}

Original find_original(const Tensor& stored, const Radii& radii, std::span<const Candidate> candidates) {
  const tuned::Survey survey = survey_of(stored);
  Original found;
  // A factor would fit any other constant of one value.
  if (survey.is_uniform && stored.count() > 1 && radii.empty()) {
    found = Matcher(stored.reshaped({1}), radii, candidates).find();
    if (found.values.defined()) found.values = Tensor::full(kFp32, stored.shape(), found.values.at(0));
  }
  if (!found.values.defined()) found = Matcher(stored, radii, candidates).find();
  if (!found.values.defined()) return found;
  found.values = found.values.reshaped(stored.shape());
  if (!is_float(found.values.dtype())) found.values = found.values.as(kFp32);
  // An infinity is damage, and no rounding.
  if (survey.non_finite > 0) found.values = found.values.clone();
  for (int64_t i = 0; survey.non_finite > 0 && i < stored.count(); ++i) {
    if (std::isinf(stored.at(i))) found.values.set(i, stored.at(i));
  }
  return found;
}

}  // namespace milrun::golden
