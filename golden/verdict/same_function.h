#pragma once

#include <functional>
#include <memory>

#include "golden/verdict/noise.h"

namespace milrun::golden {

struct FunctionQuestion {
  std::shared_ptr<Reference> reference;
  const Steps& inputs;
  std::span<const Target> targets;
  bool saves_runs = false;                   // Otherwise it makes every noise run, for the sake of the figures.
  std::function<void()> run_source_at_fp64;  // Adds to the targets, if it has not yet.
};

struct FunctionAnswer {
  bool is_same = false;
  std::shared_ptr<Reference> reference;  // The one that it holds for.
  Steps exact;                           // Of that, at fp64 or, from a screen, at fp32.
  // These are by target. `outputs` are of the test that decided. The others are empty if there is no such thing.
  std::vector<OutputReport> outputs;
  // It is far from the source, and constants without an original could explain that as well as a fault.
  std::vector<OutputReport> doubts;
  // It is not the source's function, but nearer to that than the declared precision's rounding.
  std::vector<OutputReport> differences;
};

// The first question of docs/architecture.md.
FunctionAnswer is_same_function(const FunctionQuestion& question);
// Yes, if a run at fp32 leaves no doubt, and otherwise nothing. `on_trial` is the run at the precision on trial.
std::optional<FunctionAnswer> screen_function(const FunctionQuestion& question, const Steps& on_trial);

}  // namespace milrun::golden
