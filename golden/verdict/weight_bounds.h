#pragma once

#include <vector>

#include "golden/experiment/experiment.h"

namespace milrun::golden {

// By element.
using Radii = std::vector<float>;

// How far compression may have moved each element of a decompressed weight. Empty where it lost nothing, and for any
// other value. `elements` saves expanding it again.
Radii compression_radii(Experiment& experiment, ValueId id, const Tensor& elements = {});

}  // namespace milrun::golden
