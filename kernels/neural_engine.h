#pragma once

#include "kernels/contraction.h"

// What the reference and tuned kernels for the Neural Engine's arithmetic share. docs/device.md has the evidence.
// Operands and results are fp16 values, held as floats.
namespace milrun::ane {

// Products are summed in a 32-bit integer that counts steps of this size, so a sum ends at 32768.
inline constexpr double kStep = 0x1p-16;
inline constexpr double kSumLimit = 0x1p31 * kStep;
// A product is skipped if its factors' exponents add up to this or less.
inline constexpr int kHighestSkippedExponent = -17;

struct Combination {
  enum class Kind : uint8_t { kAdd, kSub, kMul };

  Kind kind;
  Shape x;  // The two broadcast.
  Shape y;
};

struct Kernels {
  void (*contract)(const Contraction&, const Contraction::Data&);
  void (*combine)(const Combination&, const float* x, const float* y, float* result);
};

}  // namespace milrun::ane
