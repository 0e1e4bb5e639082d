#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "golden/experiment/experiment.h"
#include "golden/finding.h"
#include "golden/verdict/compare.h"

namespace milrun::golden {

// Notes, once per op, where a run meets something that MIL leaves open.
class OpenBehaviour : public Observer {
 public:
  void after(Call& call) override;

  const std::vector<Finding>& warnings() const { return warnings_; }
  // Whether an op that orders values was among them.
  bool met_tie() const { return met_tie_; }

  // The first that read outside its table, at indices that the sizes alone gave.
  const Operation* outgrown_table = nullptr;

 private:
  std::vector<Finding> warnings_;
  std::unordered_set<int> warned_;
  bool met_tie_ = false;
  bool met_quantize_ = false;
};

// Each marks as left out the output elements that change when the random ops give other values, or when exact ties
// are broken in another order. No source can be held to those.
void leave_out_random(Experiment& experiment, const Steps& inputs, std::span<Target> targets);
void leave_out_ties(Experiment& experiment, const Steps& inputs, std::span<Target> targets);

}  // namespace milrun::golden
