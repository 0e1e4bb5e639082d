#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "golden/report.h"
#include "golden/source.h"
#include "runtime/exec/plan.h"

namespace milrun::golden {

class OpOracle;

// As in `torch.testing.assert_close`: |value - expected| <= atol + rtol * |expected|.
struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

struct ParityOptions {
  PlanOptions plan;  // Its precision is the one on trial.
  int threads = 0;
  uint64_t seed = 0;
  double budget = 0.02;                // The error allowed, as a share of an output's largest magnitude.
  std::optional<Tolerance> tolerance;  // Replaces the automatic verdict.

  // With an oracle, milrun's own kernels are checked before a failure is put down to the conversion.
  OpOracle* oracle = nullptr;
  bool check_ops = false;  // Check them in any case. Without a source, do nothing else.
  bool list_ops = false;   // Fill in `Report::ops` for a pass too.

  // A program whose ops read more elements than this in a run gets only the runs that its verdict needs.
  int64_t frugal_above_elements = 1 << 22;

  // Called before each run with a few words on what it is for. An exception thrown here ends the work.
  std::function<void(std::string_view)> progress;
};

// Says whether a program computes what its source does and, if not, why and where. Without a source it audits the
// program's precision against fp64; without inputs it draws several sets from the seed. Whatever keeps it from judging
// becomes a report with the verdict `error`.
Report check_parity(std::shared_ptr<const Program> program, SourceModel* source, const Steps& inputs,
                    const ParityOptions& options = {});

Report error_report(std::string message);

}  // namespace milrun::golden
