#pragma once

#include <optional>
#include <string>
#include <vector>

#include "golden/finding.h"
#include "golden/sources/source.h"
#include "runtime/ir/type.h"

namespace milrun::golden {

// One operation. Errors and noise are shares of its result's largest magnitude.
struct OpReport {
  std::string name;
  std::string type;
  Type result;
  std::vector<int> arguments;  // Positions in `Diagnosis::ops`.
  double peak = 0;             // The largest finite magnitude at fp64.
  double error = 0;            // The declared run against the fp64 one.
  std::optional<double> noise;
  std::optional<double> source_error;  // The fp64 run against the source's value that it stands for.
  std::string module;
  std::optional<bool> neural_engine;  // Whether it can run there.

  // How many times larger an fp16 result could be before it overflows.
  std::optional<double> headroom() const {
    return result.dtype == kFp16 && peak > 0 ? std::optional(highest_value(kFp16) / peak) : std::nullopt;
  }
};

// What the outputs lose if one weight or activation alone is compressed.
struct Cost {
  std::string op;      // The first that reads the weight, or the `quantize`.
  std::string weight;  // The source's name for it; empty for an activation.
  std::string module;
  int64_t bytes = 0;  // Of the weight, as stored.
  double error = 0;   // The root mean square, as a share of an output's peak.
  std::optional<double> kl;
  std::optional<double> clipped;
};

// Where a failure arises, and what to do about it. Each part is empty where there is none or it is unknown.
struct Diagnosis {
  std::optional<Finding> mistake;  // The user's own, which leaves no op to blame.
  std::string culprit;             // The output name of the first wrong MIL op.
  std::string culprit_type;
  std::string module;
  std::optional<SourceOp> source_op;
  Names mil_ops;  // Those that stand for `source_op`.
  std::vector<Finding> hints;
  std::optional<Finding> fp32_fix;
  std::vector<Cost> costs;    // The largest first.
  std::vector<OpReport> ops;  // For a failure, an audit, or on request.
};

}  // namespace milrun::golden
