#pragma once

#include "golden/finding.h"
#include "golden/lint/placement.h"
#include "runtime/device/systems.h"

namespace milrun::golden {

// All that can be said of a model with no inputs and no source.
struct ModelCheck {
  std::string model;
  std::string function;
  std::vector<Finding> findings;  // What Core ML refuses comes first.
  OldestSystems needs;
  std::vector<OpPlacement> ops;
  bool has_flexible_shapes = false;

  int64_t refusals() const;
};

// The device rules apply to every function, and the rest to the chosen one.
ModelCheck check_model(const Program& program, std::string_view function = {});

}  // namespace milrun::golden
