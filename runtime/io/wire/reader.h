#pragma once

#include <string_view>

#include "runtime/io/pipeline.h"
#include "runtime/io/weights.h"
#include "runtime/ir/program.h"

namespace milrun {

// The checked program of an .mlmodel file. Any other kind of model is refused by name.
Program read_model_file(std::string_view contents, WeightFiles& weights, const Stage& stage = {});

}  // namespace milrun
