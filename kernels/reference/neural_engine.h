#pragma once

#include <span>

#include "kernels/neural_engine.h"

namespace milrun::ref {

extern const ane::Kernels kNeuralEngine;

enum class TabledActivation : uint8_t { kSigmoid, kTanh, kErf, kGelu, kSilu, kSoftplus };
// The result for each fp16 number, by its bits.
std::span<const float> activation_table(TabledActivation activation);

// Takes no maximum out first, so the sum can leave fp16's range.
double unshifted_log_sum_exp(std::span<const double> values);

}  // namespace milrun::ref
