#pragma once

#include <span>
#include <vector>

#include "golden/verdict/compare.h"
#include "golden/verdict/reference.h"

namespace milrun::golden {

// Whose rounding the noise stands for. The closer look has fp32's, but for the constants that have no original.
enum class Look : uint8_t { kDeclared, kCloser };

// In a run of the reference program at fp64, moves each inexact constant and each inexact result at random by up to
// half a unit in the last place, times `amplitude`. The opposite amplitude gives the opposite moves.
class RoundingNoise : public Observer {
 public:
  RoundingNoise(const Reference& reference, int run, double amplitude = 1, Look look = Look::kDeclared);

  void before(const Operation& op, std::span<Datum> arguments) override;
  void after(Call& call) override;

 private:
  std::optional<ValueId> table_of(const Operation& op) const;
  Tensor moved_constant(const Tensor& elements, ValueId id, uint64_t seed) const;

  const Reference& reference_;
  const Experiment& experiment_;
  std::unique_ptr<Observer> unknowns_;
  const Function& function_;
  uint64_t seed_;
  double amplitude_;
  Look look_;
  uint64_t results_seen_ = 0;
};

// How far noise runs move the elements of one tensor from their exact values.
class Spread {
 public:
  explicit Spread(std::vector<double> exact);

  const std::vector<double>& exact() const { return exact_; }
  void add(std::span<const double> moved, double amplitude);
  // Call after the last `add`. An element's noise is its largest move, plus the median of the moves like it, plus, for
  // floats, a millionth of its size and of its group's typical size: constants were folded at fp32.
  void settle(bool is_discrete, const Scales& scales);

  int runs() const { return runs_; }
  double noise(int64_t element) const { return noise_[element]; }
  bool moved(int64_t element) const { return lowest_[element] < highest_[element] || flipped_[element]; }
  // Whether some noise run reached or passed `value`, which is how a jump (a floor, a comparison) shows.
  bool reached(int64_t element, double value, double slack) const;

 private:
  std::vector<double> exact_;
  std::vector<double> move_;
  std::vector<double> noise_;
  std::vector<double> lowest_;
  std::vector<double> highest_;
  std::vector<bool> flipped_;  // Between finite and not.
  int runs_ = 0;
};

// The same test for two runs that cost little: `wide` at fp32, and `rounded` as declared, which stands for the noise.
// One run without the constants' noise allows less than the full test does.
bool is_within_rounding(std::span<const Target> targets, const Steps& wide, const Steps& rounded);

// The first question of the verdict: is the reference program, run at fp64, the same function as the source? A further
// noise run only widens what is allowed, so once the answer is yes, it stays.
class NoiseTest {
 public:
  // Runs at fp64. What the targets expect is read anew for each answer.
  NoiseTest(Reference& reference, const Steps& inputs, std::span<const Target> targets);

  // Comes first, and forgets the noise runs so far.
  void look(Look look);
  // By the noise runs so far. Each element is allowed `least_share` of its scale on top.
  bool passes(double least_share = 0);
  // Makes noise runs until it passes, up to `policy::kNoiseRuns` in all.
  bool passes_by_fewest_runs();
  // Makes all of them, unless the distance is below the noise's floor. Then, if need be, it looks for jumps.
  bool passes_by_all_runs();

  const Steps& exact() const { return exact_; }
  // By target, as of the last answer.
  const std::vector<OutputReport>& outputs() const { return outputs_; }

 private:
  void measure(int run, double amplitude);

  Reference& reference_;
  const Steps& inputs_;
  std::span<const Target> targets_;
  Look look_ = Look::kDeclared;
  Steps exact_;
  std::vector<std::optional<Spread>> spreads_;
  std::vector<OutputReport> outputs_;
  int plain_runs_ = 0;
};

}  // namespace milrun::golden
