#pragma once

#include <optional>

#include "kernels/tuned/coded_panels.h"
#include "runtime/ops/call.h"

namespace milrun {

// What a dense `constexpr_*` op would expand, if it has the form of one. `rounding` is the dtype that its result would
// be rounded to. The arguments must be constants, and must outlive the result.
std::optional<tuned::CodedMatrix> coded_matrix(const Call& c, DType rounding);

}  // namespace milrun
