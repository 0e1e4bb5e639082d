#pragma once

#include <functional>
#include <memory>

#include "golden/verdict/compression.h"
#include "golden/verdict/noise.h"

namespace milrun::golden {

struct FunctionQuestion {
  const Steps& inputs;
  std::span<const Target> targets;
  std::shared_ptr<Compression>& compression;  // Made if it is null and needed.
  Observer* ties = nullptr;                   // Settles near ties in every run.
  bool saves_runs = false;                    // Otherwise it makes every noise run, for the sake of the figures.
  bool met_fp16 = false;
  std::function<void()> run_source_at_fp64;  // Adds to the targets, if it has not yet.
};

struct FunctionAnswer {
  bool is_same = false;
  // By target, where it is far from the source even at fp64, and rounded or compressed constants could explain that as
  // well as a fault. Empty if there is no such doubt.
  std::vector<OutputReport> doubts;
  std::vector<OutputReport> outputs;         // By target, of the run at fp64 that decided.
  Steps exact;                               // At fp64, with nothing undone. A screen may leave it empty.
  std::shared_ptr<Compression> compression;  // Set if it had to be undone.
};

// The first question of docs/verdicts.md.
FunctionAnswer is_same_function(Experiment& experiment, const FunctionQuestion& question);
// Yes, if a run at fp32 leaves no doubt, and otherwise nothing. `on_trial` is the run at the precision on trial.
std::optional<FunctionAnswer> screen_function(Experiment& experiment, const FunctionQuestion& question,
                                              const Steps& on_trial);

}  // namespace milrun::golden
