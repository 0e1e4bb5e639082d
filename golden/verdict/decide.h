#pragma once

#include <map>
#include <optional>
#include <span>

#include "golden/experiment/samples.h"
#include "golden/verdict/metrics.h"

namespace milrun::golden {

// The values are the exit statuses.
enum class Verdict : uint8_t { kPass = 0, kFail = 1, kError = 2 };

// Why a conversion fails: see docs/verdicts.md.
enum class Kind : uint8_t {
  kNone,
  kShape,
  kLogic,
  kOverflow,
  kPrecision,
  kCompression,
  kKernel,
  kPreprocessing,
  kRefused,
  kWarning
};

// How far a sample is looked into.
enum class Depth : uint8_t {
  kNone,      // Nothing is compared.
  kMeasured,  // One run of each side. It is not asked whether they are the same function, so this cannot pass.
  kScreened,  // That is asked at fp32 first, and in full only if a doubt is left.
  kFull,
};

// An output, or the floats before a decision, whose peak may be near zero by chance. Its scale is known only from all
// samples.
struct SmallOutput {
  std::string name;
  double peak = 0;
  double error = 0;  // The largest, as it is.
};

using LeastScales = std::map<std::string, double>;  // Of those, by name.

// All that one sample shows, whatever the others do.
struct SampleResult {
  std::string name;
  Provenance provenance = Provenance::kModel;
  Depth depth = Depth::kNone;
  // Failures, errors and warnings alike. One with the fact `needed_scale` falls if its small output's scale is that
  // large.
  std::vector<Finding> findings;
  std::optional<Finding> margin;  // The summary of a pass, if it is one by itself.
  int64_t compared = 0;           // Elements.
  double error =
      0;  // The largest of the other outputs, as a share of its scale; of whole numbers, the share that differ.
  std::vector<SmallOutput> small_outputs;
  bool is_compressed = false;  // Compression moved its outputs.
  std::vector<OutputMetrics> metrics;
};

// Whether it counts among the samples, and in the metrics.
inline bool is_measured(const SampleResult& result) {
  return result.provenance <= Provenance::kDrawn && result.depth != Depth::kNone;
}

struct WorstSample {
  std::string name;
  double error = 0;
  size_t result = 0;  // Its position.
};

// What only a data set has.
struct DataSummary {
  int64_t over_budget = 0;
  int64_t unreadable = 0;
  std::vector<std::pair<std::string, std::string>> problems;  // The first few of those, each with its cause.
  std::vector<WorstSample> worst;
  std::string decisive;  // The sample that the rest of the report describes.
};

// What was measured over all samples.
struct Measures {
  int64_t samples = 0;
  int64_t thorough = 0;  // The samples, measured or not, that were judged in full.
  std::vector<OutputMetrics> metrics;
  std::vector<Outcome> requirements;
  std::optional<DataSummary> data;
  bool is_partial = false;  // An interrupt ended it.
  LeastScales least_scales;
};

struct Decision {
  Verdict verdict = Verdict::kError;
  Kind kind = Kind::kNone;
  Finding summary;                // The cause of a failure or error, or the margin of a pass.
  std::vector<Finding> warnings;  // Also what was ignored, and what is broken besides.
  Measures measures;
  std::optional<size_t> decisive;  // The position of the gravest or worst sample that was run.
  bool is_of_one_sample = false;   // The summary is that sample's.
};

// The only function that sets a verdict. It is pure, and the order of the results makes no difference to the verdict,
// its kind or the metrics.
Decision decide(std::span<const SampleResult> results, const Criteria& criteria);
// Where one finding kept everything else from being judged.
Decision decide(const Finding& obstacle);

// How `decide` ranks a sample, as far as that does not depend on the others. The decisive one is the highest.
std::pair<int, double> rank_of(const SampleResult& result, const Criteria& criteria);

// The small output of a finding with `needed_scale`.
std::string scale_name(const Finding& finding);
// The largest, as a share of its scale.
double error_of(const SampleResult& result, const LeastScales& least = {});

// `kNone` for what is no failure.
Kind kind_of(const Finding& finding);
// Higher for a graver finding; 0 for a warning.
int gravity_of(const Finding& finding);
// Whether a user may ignore it, if it is a failure or an error.
bool is_acceptable(Rule rule);
// Whether an infinity arose on the way, or would on the Neural Engine.
bool hides_overflow(std::span<const Finding> findings);

}  // namespace milrun::golden
