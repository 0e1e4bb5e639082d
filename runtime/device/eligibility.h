#pragma once

#include <optional>

#include "runtime/ops/call.h"

// Whether the Neural Engine can run an op, by what Core ML said of small programs on one M4: see docs/device.md.
// Whether Core ML then chooses it is another matter.
namespace milrun::ane {

enum class Eligibility : uint8_t {
  kEligible,
  // Refused.
  kNoKernel,
  kWideFloats,
  kWideIntegers,
  kGatherIndices,
  kAxisLength,
  kLargeKernel,
  kWidePool,
  kLongInnerAxis,
  kBlockScales,
  // Unknown.
  kUntestedOp,
  kUntestedDType,
  kUntestedSize,
  kUntestedScales,
  kUnknownShape,
  kComputedSize,
  kWeight,
};

// Nothing where it is unknown.
inline std::optional<bool> can_run(Eligibility eligibility) {
  if (eligibility >= Eligibility::kUntestedOp) return std::nullopt;
  return eligibility == Eligibility::kEligible;
}

// At load or in a run. `results` is empty where their shapes are not known.
Eligibility eligibility_of(const Call& call, std::span<const Shape> results, const Producers& producers);

}  // namespace milrun::ane
