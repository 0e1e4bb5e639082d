#pragma once

#include <vector>

#include "runtime/ops/call.h"

namespace milrun::golden {

// A second opinion on one operation, written independently of milrun's kernels.
class OpOracle {
 public:
  virtual ~OpOracle() = default;

  // The results that the op's original MIL arguments call for: floats at fp64 and unrounded, integers wrapped to their
  // declared dtype. Throws for an op that it does not know.
  virtual std::vector<Datum> evaluate(const Call& call) = 0;
};

}  // namespace milrun::golden
