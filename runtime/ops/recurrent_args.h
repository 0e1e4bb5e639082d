#pragma once

#include "kernels/geometry.h"
#include "runtime/ops/call.h"

namespace milrun {

// Checks every weight and state against x. An rnn has one gate, a gru three and an lstm four.
RecurrentGeometry recurrent_geometry(const Call& c, int gates);

enum class GateActivation : uint8_t { kSigmoid, kTanh, kRelu, kLinear, kHardSigmoid };
GateActivation gate_activation(const Call& c, std::string_view name);

}  // namespace milrun
