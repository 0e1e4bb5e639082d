#pragma once

#include <vector>

#include "golden/verdict/reference.h"

namespace milrun::golden {

// By the index of an op.
using OpSet = std::vector<bool>;

// In a run of the reference program at fp32, rounds what a conversion with an `op_selector` would: the constants,
// arguments and results of every op but those that are kept, and whatever goes into a state. A kept op gets a finite
// constant for each infinite one.
class MixedPrecision : public Observer {
 public:
  // A `stretch` other than 1 moves the grid that values are rounded to: errors of the same size, but other ones.
  // With `has_fp32_inputs`, a kept op reads an fp16 input unrounded.
  MixedPrecision(const Reference& reference, OpSet kept, bool has_fp32_inputs, double stretch = 1);

  void before(const Operation& op, std::span<Datum> arguments) override;
  void after(Call& call) override;

 private:
  bool rounds(const Operation& op) const;
  Tensor rounded(const Tensor& tensor) const;

  const Reference& reference_;
  const Experiment& experiment_;
  const Function& function_;
  OpSet kept_;
  bool has_fp32_inputs_;
  double stretch_;
};

// What a run shows of each op.
class OpProfile : public Observer {
 public:
  explicit OpProfile(const Function& function);
  void after(Call& call) override;

  // By op: the largest finite magnitude that it gave or read, and its work.
  std::vector<double> peaks;
  std::vector<double> multiply_adds;
  std::vector<double> elements;

 private:
  std::vector<double> value_peaks_;
};

}  // namespace milrun::golden
