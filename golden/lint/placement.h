#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/device/eligibility.h"

namespace milrun::golden {

// One op, at the model's default shapes.
struct OpPlacement {
  std::string name;
  std::string type;
  std::string module;
  Type result;
  std::vector<int> arguments;  // The positions of the ops that feed it.
  ane::Eligibility eligibility = ane::Eligibility::kUntestedOp;
  std::optional<double> multiply_adds = 0;  // Nothing where they depend on data. A loop's body counts once.
  // It cannot run on the Neural Engine, and data passes through it from an op that can to another.
  bool splits = false;

  std::optional<bool> can_run() const { return ane::can_run(eligibility); }
};

// In the function's text order.
std::vector<OpPlacement> place_ops(const Function& function);

// Of those that can run on the Neural Engine, that cannot, or of which it is unknown. Weights are not counted as ops.
struct PlacementTally {
  int64_t ops = 0;
  double multiply_adds = 0;
  std::optional<double> share;  // Of the multiply-adds, if there are any.
};
PlacementTally tally_placements(const std::vector<OpPlacement>& ops, std::optional<bool> can_run);

}  // namespace milrun::golden
