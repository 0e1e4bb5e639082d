#pragma once

#include <vector>

#include "runtime/ir/program.h"

namespace milrun {

// Joins the default functions of checked `stages` into one checked function, wired by feature name. Between stages a
// value takes the dtype, rank and colour order that the next one declares, and an 8-bit image is clamped and rounded.
// An empty `described` stands for the inputs that no stage gives, and the outputs that no stage reads.
Program join_pipeline(const std::vector<Program>& stages, Interface described);

}  // namespace milrun
