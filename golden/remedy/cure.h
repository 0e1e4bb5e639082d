#pragma once

#include <optional>
#include <vector>

#include "golden/verdict/judge.h"

namespace milrun::golden {

struct Cure {
  std::vector<const Operation*> ops;
  bool needs_fp32_outputs = false;
};

// A small set of ops that, kept at fp32, bring the outputs within budget; a run has confirmed it. The search starts
// around `suspects`, of which there is at least one. Nothing if even all ops at fp32 do not, so that the stored
// constants must be at fault.
std::optional<Cure> find_cure(Experiment& experiment, const Judgement& judgement,
                              const std::vector<const Operation*>& suspects);

}  // namespace milrun::golden
