#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "golden/sources/source.h"
#include "golden/verdict/criteria.h"
#include "golden/verdict/output_report.h"
#include "golden/verdict/scales.h"
#include "runtime/ir/program.h"

namespace milrun::golden {

// |a - b|, where NaN equals NaN and each infinity itself. Otherwise what is not finite is infinitely far away.
inline double distance(double a, double b) {
  const double gap = std::abs(a - b);
  return !std::isnan(gap) ? gap : a == b || (std::isnan(a) && std::isnan(b)) ? 0 : INFINITY;
}
// The value below which `share` of the finite magnitudes lie; 0 if there are none.
double magnitude_quantile(std::span<const double> values, double share);
// Equal, counting rank 0 as shape [1].
bool same_shape(const Shape& a, const Shape& b);

// One output of one step, with what the source gave for it.
struct Target {
  int step = 0;
  int output = 0;         // Among the program's outputs.
  int source_output = 0;  // Among the source's.
  std::string name;
  Tensor expected;
  std::shared_ptr<const Scales> scales;  // Of `expected`.
  Tensor expected_fp64;                  // From the source's own run at fp64, if it has one and its shape is the same.
  std::vector<bool> left_out;            // By element; empty if none is.

  // This output in a run of the program. A classifier's scores take the source's shape.
  Tensor in(const Steps& outputs) const;
  bool is_left_out(int64_t element) const { return !left_out.empty() && left_out[element]; }
  // Integers and bools are held to their exact value.
  bool is_discrete() const { return !is_float(expected.dtype()); }
};

// Whether it has so few elements that all may be small by chance.
inline bool has_chance_scale(const Target& target) {
  return !target.is_discrete() && target.expected.count() <= policy::kFewElements && target.scales->count() == 1;
}

// For a tensor that is no output.
Target target_for(const Tensor& expected);

// Thrown where outputs cannot be paired because their numbers differ.
struct OutputCountMismatch {
  size_t in_program;
  size_t in_source;
};

// Pairs by name where names match, and the rest by position. A source that names all its outputs may leave some out.
std::vector<Target> pair_outputs(const Steps& outputs, const Steps& expected);
// Takes from the source's run at fp64 the outputs that have the number and shape of its usual ones.
void add_expected_fp64(std::span<Target> targets, const Steps& wide, const Steps& usual);

// One element of an output, beside the source's.
struct Element {
  int64_t index;
  double value;
  double expected;
  double expected_fp64;  // The same, if the source has no such run.

  // From the source as it is or at fp64, whichever is nearer: the source's rounding is not the program's fault.
  double nearest_distance() const { return std::min(distance(value, expected), distance(value, expected_fp64)); }
  // How far the source is from its own run at fp64; 0 where that is not finite.
  double own_error() const {
    const double error = std::abs(expected - expected_fp64);
    return std::isfinite(error) ? error : 0;
  }
};

// Compares on all threads. `excess` is above 1 for an element that differs, and largest for the worst.
OutputReport compare(const Target& target, const Tensor& actual, const std::function<double(const Element&)>& excess);

// The second question of the verdict: is the output within the budget or, if there is one, the tolerance?
OutputReport compare_within_budget(const Target& target, const Tensor& actual, const Criteria& criteria);
std::vector<OutputReport> compare_within_budget(std::span<const Target> targets, const Steps& outputs,
                                                const Criteria& criteria);
// The largest error as a share of its scale, from whichever run of the source is nearer; infinite for another shape.
double error_share(const Target& target, const Tensor& actual);
bool all_ok(std::span<const OutputReport> outputs);

// Whether near ties in so many of an output's elements are to be expected.
inline bool are_few(int64_t differing, int64_t compared) {
  return differing <= policy::kUsualTies ||
         static_cast<double>(differing) <= policy::kUsualTieShare * static_cast<double>(compared);
}
// Excuses the elements that differ.
inline void count_as_ties(OutputReport& output) {
  output.ties += std::exchange(output.differing, 0);
  output.ok = true;
}

// `error / allowed`, where no error is within any allowance.
inline double times_over(double error, double allowed) { return error == 0 ? 0 : error / allowed; }

}  // namespace milrun::golden
