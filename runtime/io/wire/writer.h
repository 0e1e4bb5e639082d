#pragma once

#include <string>
#include <string_view>

#include "runtime/io/weights.h"
#include "runtime/ir/program.h"

namespace milrun {

// Where a written model file expects its weights, relative to its own folder.
inline constexpr std::string_view kWeightFile = "weights/weight.bin";

// The contents of an .mlmodel file. Its larger constants go to `weights`.
std::string encode_model_file(const Program& program, WeightWriter& weights);

}  // namespace milrun
