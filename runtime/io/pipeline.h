#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/ir/program.h"

namespace milrun {

// The part of a pipeline to read.
struct Stage {
  // A stage's number, from 0, or its name; `1/0` for a stage of a stage. Empty for the whole.
  std::string path;
  // Lets a model that is no pipeline stand for the stage.
  bool is_optional = false;
};

// Reads the `wanted` stage, or else all, and joins their default functions into one, wired by feature name. Between
// stages a value takes the dtype, rank and colour order that the next one declares, and an 8-bit image is clamped and
// rounded. `read` gets a stage's number and what is wanted of it. An empty `described` stands for the inputs that no
// stage gives, and the outputs that no stage reads.
Program read_pipeline(const std::vector<std::string>& names, const Stage& wanted,
                      const std::function<Program(int, const Stage&)>& read, Interface described);

// For a model that is no pipeline.
void require_no_stage(const Stage& wanted);

}  // namespace milrun
