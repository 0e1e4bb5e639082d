#pragma once

#include <optional>
#include <string>
#include <vector>

#include "golden/source.h"
#include "runtime/ir/type.h"

namespace milrun::golden {

// The values are the exit statuses.
enum class Verdict : uint8_t { kPass = 0, kFail = 1, kError = 2 };
std::string_view name_of(Verdict verdict);

// Why a conversion fails: see docs/verdicts.md.
enum class Kind : uint8_t { kNone, kShape, kLogic, kOverflow, kPrecision, kCompression, kKernel };
// Empty for `kNone`.
std::string_view name_of(Kind kind);

// Where in a tensor the errors lie: the largest absolute error in each cell of a coarse grid, whose columns cover the
// last axis and whose rows cover all the others.
struct ErrorMap {
  int rows = 0;
  int columns = 0;
  std::vector<double> cells;
};

// One output of one step, against the source.
struct OutputReport {
  std::string name;
  int step = 0;
  Shape shape;
  Shape expected_shape;
  bool ok = true;

  // All that follows is filled in only if the shapes agree.
  int64_t compared = 0;
  int64_t left_out = 0;   // Elements that are random, or depend on the order of a tie.
  int64_t differing = 0;  // Those that fail the test which decided the verdict.
  Index worst_index;
  double worst_value = 0;
  double worst_expected = 0;
  double max_abs_error = 0;
  double max_rel_error = 0;
  double error = 0;                    // The largest error, as a share of the output's largest magnitude.
  std::optional<double> noise_ratio;   // The largest distance from the source at fp64, in units of rounding noise.
  std::optional<double> source_error;  // Like `error`, of the source against its own run at fp64.
  // Elements by absolute error as a share of the largest magnitude: exact, below 1e-8, below 1e-7 and so on to below 1,
  // then 1 or more, then NaN or infinite.
  std::vector<int64_t> histogram;
  ErrorMap map;
};

// One operation. Errors and noise are shares of its result's largest magnitude.
struct OpReport {
  std::string name;
  std::string type;
  Type result;
  std::vector<int> arguments;  // Positions in `Report::ops`.
  double peak = 0;             // The largest finite magnitude at fp64.
  double error = 0;            // The declared run against the fp64 one.
  std::optional<double> noise;
  std::optional<double> source_error;  // The fp64 run against the source's value that it stands for.
  std::string module;

  // How many times larger an fp16 result could be before it overflows.
  std::optional<double> headroom() const;
};

struct KernelReport {
  int64_t compared = 0;
  int64_t skipped = 0;
  int64_t differing = 0;
};

// A place where the run met something that MIL leaves open, or that a user should know for another reason.
struct Warning {
  std::string op;  // Empty if it concerns no single op.
  std::string message;
};

struct Report {
  std::string model;
  std::string source;  // Empty for an audit against fp64.
  Verdict verdict = Verdict::kError;
  Kind kind = Kind::kNone;
  std::string summary;  // One sentence: the cause of a failure or error, or the margin of a pass.

  // Each is empty where there is none or it is unknown.
  std::string culprit;  // The output name of the first wrong MIL op.
  std::string culprit_type;
  std::string module;
  std::optional<SourceOp> source_op;
  std::vector<std::string> mil_ops;  // Those that stand for `source_op`.

  std::vector<std::string> hints;
  std::vector<std::string> keep_fp32;  // Ops that cure the failure when kept at fp32, confirmed by a run.
  std::string op_selector;             // Python that tells coremltools so.
  std::vector<Warning> warnings;

  int trials = 0;     // Sets of inputs that were judged.
  Steps inputs;       // Those of the failing trial, or of the first.
  std::string rerun;  // The command that repeats a failure.

  double budget = 0;
  bool by_tolerance = false;  // A tolerance decided, and the budget played no part.
  std::vector<OutputReport> outputs;
  std::vector<OpReport> ops;  // For a failure, an audit, or on request.
  std::optional<KernelReport> kernels;
};

// Fits a screen, and leads with the cause.
std::string to_text(const Report& report);
// See docs/commands.md.
std::string to_json(const Report& report);
// One self-contained page.
std::string to_html(const Report& report);

}  // namespace milrun::golden
