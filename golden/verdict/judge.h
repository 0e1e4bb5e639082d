#pragma once

#include <map>
#include <memory>
#include <vector>

#include "golden/experiment/experiment.h"
#include "golden/finding.h"
#include "golden/verdict/colour_map.h"
#include "golden/verdict/compare.h"
#include "golden/verdict/compression.h"

namespace milrun::golden {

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
  kWarning
};

// The source's own preprocessing, by the name of an image input.
using ColourMaps = std::map<std::string, ColourMap>;

// By output, from other samples.
using LeastScales = std::map<std::string, double>;

struct JudgeOptions {
  Criteria criteria;
  ColourMaps colour_maps;  // An image that has none reaches the source through the model's own.
  LeastScales least_scales;
  // A program whose ops read more elements than this in a run gets only the runs that its verdict needs.
  int64_t frugal_above_elements = policy::kFrugalAboveElements;
  // If given, the match of compressed weights to the source's is kept here for the experiment's next sample.
  std::shared_ptr<Compression>* kept_compression = nullptr;
};

// The verdict on one sample, with what is needed to look further into a failure.
struct Judgement {
  Kind kind = Kind::kNone;  // None for a pass.
  Finding summary;
  std::vector<Finding> hints;
  std::vector<Finding> warnings;

  Criteria criteria;
  Steps inputs;         // As the program takes them.
  Steps source_inputs;  // The same, with each image preprocessed.
  Steps declared;       // The outputs at the precision on trial.
  std::vector<Target> targets;
  std::vector<OutputReport> outputs;  // By target. For `logic`, those of the run at fp64.

  std::shared_ptr<Compression> compression;  // Set if compression moved the outputs.
  bool is_large = false;                     // Runs are costly.
  const Operation* stuck_at = nullptr;       // Set if the program could not run at a shape that it claims to take.
};

// Whether an infinity arose on the way, or would on the Neural Engine.
bool hides_overflow(const Judgement& judgement);

// `pair_outputs`, with what the interface and other samples say of their scales.
std::vector<Target> targets_for(const Function& function, const Steps& outputs, const Steps& expected,
                                const LeastScales& least);

// Of inputs that the program has accepted.
bool has_default_shapes(const Function& function, const Steps& inputs);
Steps inputs_for_source(const Experiment& experiment, Steps inputs, const ColourMaps& maps);

// Asks the two questions of docs/verdicts.md. Without a source, the program's own run at fp64 stands in for one.
// Throws `SourceRefusal`, `Undecided`, or an `Error` for a program that cannot run.
Judgement judge(Experiment& experiment, const Steps& inputs, const JudgeOptions& options);

}  // namespace milrun::golden
