#pragma once

#include "golden/locate/diagnosis.h"
#include "golden/verdict/reference.h"

namespace milrun::golden {

// Undoes all compression but that of one weight or activation at a time, and measures how far the outputs of the
// samples' first steps move; of a large model, only the first few samples'. A weight that has no match in the source is
// left out. `costs` has those that were measured, even if the time runs out.
void measure_costs(const Reference& reference, std::span<const Steps> samples, std::vector<Cost>& costs);

}  // namespace milrun::golden
