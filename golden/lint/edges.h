#pragma once

#include <vector>

#include "golden/finding.h"
#include "runtime/ir/program.h"

// What is amiss at a model's inputs and outputs, whatever its source.
namespace milrun::golden {

// The inputs on which no output and no state depends.
Names unread_inputs(const Function& function);

// Whether a value is the same for all inputs of one shape.
bool follows_from_sizes(const Function& function, ValueId id);

// From the program alone.
std::vector<Finding> edge_warnings(const Function& function);
// Those, what Core ML refuses, and the declared shapes at which the function cannot run.
std::vector<Finding> model_findings(const Program& program, const Function& function);
// Those of `output_warnings` that the last ops give away, for when there is no run.
std::vector<Finding> foreseen_output_warnings(const Function& function);
// From one step's inputs as they were accepted, or from its outputs.
std::vector<Finding> input_warnings(const Function& function, const Features& inputs);
std::vector<Finding> output_warnings(const Function& function, const Features& outputs);

// That an output is empty, constant or dark stands only if it is so every time.
bool needs_every_sample(Rule rule);
// Adds the warnings of a further step or sample, once each.
void merge_warnings(std::vector<Finding>& so_far, const std::vector<Finding>& further);
// Adds those that are new. Of sums near their limit, the largest stands.
void add_warnings(std::vector<Finding>& so_far, const std::vector<Finding>& further);

}  // namespace milrun::golden
