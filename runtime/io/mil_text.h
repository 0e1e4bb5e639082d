#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/ir/program.h"

namespace milrun {

struct PrintOptions {
  // A constant with more elements is shown as `...`, and such a text cannot be read back.
  int64_t most_elements = INT64_MAX;
};

// The program in the text syntax of Apple's compiler.
std::string print_program(const Program& program, const PrintOptions& options = {});

// The checked program of a text that names no weight file. A syntax error gives its line and column.
std::shared_ptr<const Program> parse_program(std::string_view text);

}  // namespace milrun
