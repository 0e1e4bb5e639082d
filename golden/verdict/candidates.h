#pragma once

#include <string>
#include <vector>

#include "golden/experiment/experiment.h"

namespace milrun::golden {

// What a constant may have been before it was rounded or compressed.
struct Candidate {
  // Its first elements, in one row. They are shared where they can be.
  Tensor head(int64_t count, bool transposed = false) const;

  std::string name;
  Tensor values;
  // If it is folded with what follows its product: a factor for each output channel, along the first or second axis.
  std::vector<double> factors;
  bool channels_are_rows = true;
};

// The source's weights, what it computes from them alone, the numbers that its ops are given, and what converters fold
// of those. One step shows all but the first.
std::vector<Candidate> source_candidates(Experiment& experiment, const Features& step);

}  // namespace milrun::golden
