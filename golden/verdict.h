#pragma once

#include <memory>
#include <string>
#include <vector>

#include "golden/compare.h"
#include "golden/compression.h"
#include "golden/subject.h"

namespace milrun::golden {

// Thrown where the source raises on a set of inputs. That is not the program's fault.
struct SourceRefusal : Error {
  using Error::Error;
};

// The verdict on one set of inputs, with what is needed to look further into a failure.
struct Judgement {
  Kind kind = Kind::kNone;  // None for a pass.
  std::string summary;
  std::vector<Warning> warnings;

  Steps inputs;         // As the program takes them.
  Steps source_inputs;  // The same, with an image's scale and bias applied.
  Steps declared;       // The outputs at the precision on trial.
  std::vector<Target> targets;
  std::vector<OutputReport> outputs;  // By target. For `logic`, those of the run at fp64.

  std::unique_ptr<Compression> compression;  // Set if compressed weights moved the outputs.
  const Operation* stuck_at = nullptr;       // Set if the program could not run at a shape that it claims to take.
};

// Asks the two questions of docs/verdicts.md. Without a source, the program's own run at fp64 stands in for one.
// Throws an `Error` where nothing could be judged.
Judgement judge(Subject& subject, SourceModel* source, const Steps& inputs);

}  // namespace milrun::golden
