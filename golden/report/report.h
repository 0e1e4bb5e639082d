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
  std::vector<SizePoint> sizes;
  std::vector<SampleResult> results;
  std::map<size_t, Tensor> thumbnails;  // By the position of a result.
  std::optional<Shard> shard;
  std::string app_results;  // For the page: see page/app.js.

  void take(Decision decision) { static_cast<Decision&>(*this) = std::move(decision); }
};

// `FAIL (logic)`.
std::string verdict_words(const Report& report);
// The summary's sentence, after what the data shows.
std::string summary_text(const Report& report);
// `warning RULE: ...`, for each.
Names warning_lines(const Report& report);
// How `to_text` begins.
std::string headline_text(const Report& report);
// Fits a screen, and leads with the cause.
std::string to_text(const Report& report);
// See docs/commands.md.
std::string to_json(const Report& report);
// That field alone.
std::string to_json(std::span<const Cost> costs);
// As a suite of one case.
std::string to_junit(const Report& report);
// One self-contained page.
std::string to_html(const Report& report);

}  // namespace milrun::golden
