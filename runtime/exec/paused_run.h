#pragma once

#include <unordered_map>

#include "base/random.h"
#include "runtime/ir/program.h"

namespace milrun {

// A run that stands between two ops of the function's own block. A tensor that two hold is never written to, so a copy
// is cheap, and can go on by itself.
struct PausedRun {
  size_t next_op = 0;
  std::unordered_map<ValueId, Datum> values;  // Those that are still to be read.
  std::unordered_map<ValueId, Datum> states;
  std::unordered_map<int, Random> random;  // By operation.
};

}  // namespace milrun
