#pragma once

#include <map>
#include <memory>
#include <vector>

#include "golden/experiment/experiment.h"
#include "golden/finding.h"
#include "golden/verdict/colour_map.h"
#include "golden/verdict/compare.h"
#include "golden/verdict/decide.h"
#include "golden/verdict/near_ties.h"

namespace milrun::golden {

// The source's own preprocessing, by the name of an image input.
using ColourMaps = std::map<std::string, ColourMap>;

// What one sample shows by itself, with the runs that are needed to look further into a failure.
struct Judgement {
  void fail(Finding why);
  // With a finding like `why` for each output that is not within the budget.
  void fail_by_outputs(const Finding& why);

  Kind kind = Kind::kNone;  // None if it has no failure.
  Finding summary;
  std::vector<Finding> hints;
  std::vector<Finding> findings;  // Besides the summary.
  Depth depth = Depth::kNone;
  std::vector<OutputMetrics> metrics;

  Criteria criteria;
  Steps inputs;         // As the program takes them.
  Steps source_inputs;  // The same, with each image preprocessed.
  Steps declared;       // The outputs at the precision on trial.
  std::vector<Target> targets;
  std::vector<OutputReport> outputs;  // By target. For `logic`, those of the run at fp64.

  std::shared_ptr<Reference> reference;      // Set if there are targets, unless they were only measured.
  std::optional<NearTies> ties;              // Set if some were settled. It has watched no run.
  std::map<std::string, double> few_floats;  // See `RunWatch`.
  double gap = 0;                            // From the reference program to the source, as a share of the scale.
  std::vector<OutputReport> differences;     // By target, if it has a `small_difference`.
  bool is_compressed = false;                // Compression moved the outputs.
  bool is_large = false;                     // Runs are costly.
  const Operation* stuck_at = nullptr;       // Set if the program could not run at a shape that it claims to take.
};

// `pair_outputs`, with what the interface says of their scales.
std::vector<Target> targets_for(const Function& function, const Steps& outputs, const Steps& expected);

// Of inputs that the program has accepted.
bool has_default_shapes(const Function& function, const Steps& inputs);
Steps inputs_for_source(const Experiment& experiment, Steps inputs, const ColourMaps& maps);

// A finding on one output of one step.
Finding about(const OutputReport& output, Rule rule, const Facts& facts);
// The fact by which other samples may show that a small output is near zero only by chance.
Facts scale_needed(const Target& target, const OutputReport& output, const Criteria& criteria);

}  // namespace milrun::golden
