#pragma once

#include <optional>
#include <string>
#include <vector>

#include "golden/verdict.h"

namespace milrun::golden {

struct Cure {
  std::vector<const Operation*> ops;
  bool needs_fp32_outputs = false;
};

// A small set of ops that, kept at fp32, bring the outputs within budget; a run has confirmed it. The search starts
// around `suspects`, of which there is at least one. Nothing if even all ops at fp32 do not, so that the stored
// constants must be at fault.
std::optional<Cure> find_cure(Subject& subject, const Judgement& judgement,
                              const std::vector<const Operation*>& suspects);

// The `compute_precision` argument that makes coremltools keep those ops at fp32, as Python.
std::string op_selector_for(const Function& function, const std::vector<const Operation*>& ops);

}  // namespace milrun::golden
