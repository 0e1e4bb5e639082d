#pragma once

#include <string_view>

#include "runtime/ir/program.h"

namespace milrun {

// The oldest systems that can load a model. The names are empty for a specification newer than milrun knows.
struct OldestSystems {
  int specification_version = 0;
  std::string_view ios;
  std::string_view macos;
};

// By the specification versions and the opsets of all functions and stages.
OldestSystems oldest_systems(const Program& program);

}  // namespace milrun
