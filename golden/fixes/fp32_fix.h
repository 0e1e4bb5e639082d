#pragma once

#include <optional>
#include <vector>

#include "golden/locate/diagnosis.h"
#include "golden/verdict/judge.h"

namespace milrun::golden {

// Whether keeping ops at fp32 could change a judgement.
bool may_be_fixed_at_fp32(const Experiment& experiment, const Judgement& judgement);

// Looks for few ops that, kept at fp32, bring every one of `samples` within budget, with no overflow and with room for
// other inputs. The first sample is the worst. `diagnosis` gets the best fix so far, even if the time runs out; or a
// hint, if the stored constants must be at fault or the fix holds only by chance.
void find_fp32_fix(std::span<const Judgement* const> samples, Diagnosis& diagnosis);

}  // namespace milrun::golden
