#pragma once

#include <span>
#include <vector>

#include "golden/compare.h"
#include "golden/subject.h"

namespace milrun::golden {

// A distance of more than this many times the noise is not rounding.
inline constexpr double kNoiseLimit = 8;
inline constexpr int kNoiseRuns = 4;

// In a run at fp64, moves each inexact constant and each inexact result at random by up to half a unit in the last
// place of its declared dtype, times `amplitude`. The opposite amplitude gives the opposite moves.
class RoundingNoise : public Watcher {
 public:
  RoundingNoise(const Subject& subject, int run, double amplitude = 1);

  void before(const Operation& op, std::span<Datum> arguments) override;
  void after(Call& call) override;

 private:
  bool looks_up_constant(const Operation& op) const;

  const Subject& subject_;
  const Function& function_;
  uint64_t seed_;
  double amplitude_;
  uint64_t results_seen_ = 0;
};

// How far noise runs move the elements of one tensor from their exact values.
class Spread {
 public:
  explicit Spread(std::vector<double> exact);

  const std::vector<double>& exact() const { return exact_; }
  void add(std::span<const double> moved, double amplitude);
  // Call after the last `add`. An element's noise is its largest move, plus the median of those over the tensor, plus,
  // for floats, a millionth of its size and of the tensor's typical size: constants were folded at fp32.
  void settle(bool is_discrete);

  double noise(int64_t element) const { return noise_[element]; }
  bool moved(int64_t element) const { return lowest_[element] < highest_[element] || flipped_[element]; }
  // Whether some noise run reached or passed `value`, which is how a step (a floor, a comparison) shows.
  bool reached(int64_t element, double value, double slack) const;

 private:
  std::vector<double> exact_;
  std::vector<double> move_;
  std::vector<double> noise_;
  std::vector<double> lowest_;
  std::vector<double> highest_;
  std::vector<bool> flipped_;  // Between finite and not.
};

// The first question of the verdict: is the program, run at fp64, the same function as the source? `baseline` changes
// the program in every run. `extra_noise(run, amplitude)` may give a further source of noise.
struct Sameness {
  std::vector<OutputReport> outputs;  // By target.
  Steps exact;
};
using NoiseMaker = std::function<std::unique_ptr<Watcher>(int run, double amplitude)>;
Sameness compare_within_noise(Subject& subject, const Steps& inputs, std::span<const Target> targets,
                              Watcher* baseline = nullptr, const NoiseMaker& extra_noise = {});

}  // namespace milrun::golden
