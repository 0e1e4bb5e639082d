#pragma once

#include <cstdint>
#include <string>

#include "runtime/ir/program.h"

namespace milrun {

struct PrintOptions {
  // A constant with more elements is shown as `...`, and such a text cannot be read back.
  int64_t most_elements = INT64_MAX;
};

// The program in the text syntax of Apple's compiler.
std::string print_program(const Program& program, const PrintOptions& options = {});

}  // namespace milrun
