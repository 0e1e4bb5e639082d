#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "golden/experiment/experiment.h"
#include "golden/experiment/sample_files.h"
#include "golden/locate/diagnosis.h"
#include "golden/verdict/decide.h"
#include "golden/verdict/reference.h"

namespace milrun::golden {

std::string_view name_of(Verdict verdict);
// Empty for `kNone`.
std::string_view name_of(Kind kind);
// A few words for a line of progress.
std::string_view describe(Work work);

struct KernelReport {
  int64_t compared = 0;
  int64_t skipped = 0;
  int64_t differing = 0;
};

// One of the models that a search for the smallest tried.
struct SizePoint {
  std::string name;
  int64_t bytes = 0;
  std::string metric;
  double value = 0;
  bool is_uniform = false;
  bool is_chosen = false;
};

// What a user of a model that passes would regret not knowing.
struct DeviceNeeds {
  std::string systems;  // The oldest that load it.
  int specification_version = 0;
  std::optional<double> engine_share;  // Of the multiply-adds, if there are any.
  bool is_partly_unknown = false;
  int64_t splits = 0;     // Ops that split the Neural Engine's work.
  Names splitting_types;  // The commonest first.
};

struct Report : Decision {
  std::string model;
  std::string function;  // If one was chosen.
  double seconds = 0;
  std::string source;  // Empty for an audit against fp64.
  Diagnosis diagnosis;

  Steps inputs;  // Those of the decisive sample.
  bool are_inputs_drawn = false;
  std::string rerun;  // The command that repeats a failure.

  Criteria criteria{.budget = 0};
  std::vector<OutputReport> outputs;
  std::optional<ConstantTally> constants;
  std::optional<KernelReport> kernels;
  std::optional<DeviceNeeds> device;
  std::optional<Names> repairs;  // Of a report from `convert`.
  std::vector<SizePoint> sizes;
  std::vector<SampleResult> results;
  std::map<size_t, Tensor> thumbnails;  // By the position of a result.
  std::optional<Shard> shard;
  std::string app_results;  // For the page: see page/app.js.

  void take(Decision decision) { static_cast<Decision&>(*this) = std::move(decision); }
};

// `FAIL (logic)`.
std::string verdict_words(const Report& report);
// The verdict's line with its reason and its fix.
std::string summary_text(const Report& report);
// `warning RULE: ...`, for each.
Names warning_lines(const Report& report);
// Brief is at most 5 lines for a pass and 15 for any other verdict. Verbose cuts nothing, and adds the evidence.
enum class Detail : uint8_t { kBrief, kVerbose };
// The headline is known as soon as the verdict is.
std::string headline_text(const Report& report, Detail detail);
std::string body_text(const Report& report, Detail detail);
inline std::string to_text(const Report& report, Detail detail = Detail::kBrief) {
  return headline_text(report, detail) + body_text(report, detail);
}
// See docs/json.md.
std::string to_json(const Report& report);
// That field alone.
std::string to_json(std::span<const Cost> costs);
// As a suite of one case.
std::string to_junit(const Report& report);
// One self-contained page.
std::string to_html(const Report& report);

}  // namespace milrun::golden
