#pragma once

#include <functional>

#include "golden/locate/slice.h"
#include "golden/locate/traces.h"

namespace milrun::golden {

// Judges a part against what it should give. An `Error` from it counts as a no.
using FailsAlike = std::function<bool(const Slice& part, const Tensor& expected)>;

// Offers parts of the program around the fault, the smallest first, until one fails alike. `culprit` names the op for
// a failure that has no divergence from a source.
bool find_failing_part(const Traces& traces, Kind kind, const std::string& culprit, const FailsAlike& fails_alike);

}  // namespace milrun::golden
