#pragma once

#include <vector>

#include "runtime/ops/call.h"

namespace milrun::golden {

// What one result of an operation should be.
struct Expectation {
  // Floats are unrounded; integers are wrapped to their declared dtype.
  Datum value;
  // For each element, how far arithmetic in the run's working dtype may stray before the result is rounded. Infinite
  // where that arithmetic does not determine the element. Not `defined()` where it may not stray at all.
  Tensor slack;
};

// A second opinion on one operation, written independently of milrun's kernels.
class OpOracle {
 public:
  virtual ~OpOracle() = default;

  // False for random ops, for ops that run blocks and for custom layers.
  virtual bool knows(std::string_view op) const = 0;
  // The results that the op's original MIL arguments call for; for `write_state`, the state's new contents. Throws for
  // an op that it does not know.
  virtual std::vector<Expectation> evaluate(const Call& call) = 0;
};

inline OpOracle& require_oracle(OpOracle* oracle) {
  require(oracle != nullptr,
          "checking milrun's kernels against ATen needs libtorch, which the Python package does not link; use "
          "build/milrun from a checkout");
  return *oracle;
}

}  // namespace milrun::golden
