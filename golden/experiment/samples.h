#pragma once

#include <string>
#include <vector>

#include "golden/sources/source.h"
#include "runtime/ir/program.h"

namespace milrun::golden {

// One set of inputs, drawn from a seed.
struct Sample {
  std::string description;
  // False for scales that the model may never meet. A fault in logic shows at any scale; lost precision there is only
  // worth a warning.
  bool is_typical = true;
  bool may_not_fit_together = false;  // Its inputs' flexible axes have sizes of their own.
  Steps inputs;
};

// Inputs of several scales and signs, with integers inside the tables that they index and, for flexible shapes, the
// bounds and odd sizes between. The first sample has the default shapes. `source` may be null.
std::vector<Sample> draw_samples(const Function& function, SourceModel* source, uint64_t seed);
// The first step of the first sample.
Features draw_inputs(const Function& function, uint64_t seed);

}  // namespace milrun::golden
