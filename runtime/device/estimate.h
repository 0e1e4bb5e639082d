#pragma once

#include "kernels/neural_engine.h"
#include "runtime/ops/call.h"

namespace milrun::ane {

// A kernel for what the Neural Engine would make of an op, made as by a tuned factory. It is empty where the op is
// known not to run there, or where nothing is known to differ from the declared precision.
Kernel estimate(Call& call, const Producers& producers, const Kernels& kernels);

}  // namespace milrun::ane
