#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "golden/selfcheck/fuzz/draw.h"
#include "golden/selfcheck/op_oracle.h"
#include "runtime/exec/observer.h"

namespace milrun::golden {

struct FuzzOptions {
  std::vector<std::string> only;  // Names of ops. Empty for every one that is deterministic.
  uint64_t seed = 0;
  // The run ends at whichever comes first.
  int64_t calls = INT64_MAX;
  std::optional<double> seconds;
  // Sees each op's results before they are judged, and may change them.
  Observer* tamper = nullptr;
};

struct FuzzFailure {
  std::string op;
  uint64_t seed = 0;    // The first call of `op` under this seed is the one that failed.
  std::string call;     // What it shrank to, as text.
  std::string problem;  // What is wrong with that.
};

// The ops that have one right result.
std::vector<const OpDef*> deterministic_ops();
// A valid call. Throws for an op that has no generator.
DrawnOp generate_call(const OpDef& def, uint64_t seed);
// The function of such a call, with its results and interface filled in.
std::shared_ptr<const Program> checked_program(Function function);

// Calls the ops in turn. Each call runs on the reference and the tuned kernels at every precision, is held to the
// oracle, and must give the same bits on one thread and on two. An op drops out at its first failure, which is shrunk
// and passed to `report`. Returns the number of calls made.
int64_t fuzz(OpOracle& oracle, const FuzzOptions& options, const std::function<void(const FuzzFailure&)>& report);

// The failure and the command that repeats it.
std::string describe(const FuzzFailure& failure);

}  // namespace milrun::golden
