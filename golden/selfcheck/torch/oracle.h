#pragma once

#include <memory>

#include "golden/selfcheck/op_oracle.h"

namespace milrun::golden {

// Computes each deterministic MIL op with ATen, at float64 or int64.
std::unique_ptr<OpOracle> make_aten_oracle();

}  // namespace milrun::golden
