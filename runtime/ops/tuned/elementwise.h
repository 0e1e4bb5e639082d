#pragma once

#include <optional>
#include <vector>

#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/image.h"
#include "runtime/ops/call.h"

namespace milrun {

// An elementwise op as one row kernel.
struct Formula {
  tuned::RowKernel kernel = nullptr;
  tuned::Coefficients coefficients;
  std::vector<std::string_view> operands;  // The arguments that it streams, in order.
};

// Nothing if the op is not elementwise, or has no tuned kernel for these arguments. `floats` is the dtype in which the
// run holds floats. It needs no context.
std::optional<Formula> formula_of(const Call& c, DType floats);

// That of the operand of this name at the result's rank, in the order in which its elements lie.
Shape shape_in_memory(std::string_view name, const Shape& given, int rank, tuned::Layout layout);

}  // namespace milrun
