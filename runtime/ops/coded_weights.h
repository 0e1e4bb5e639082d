#pragma once

#include <optional>
#include <vector>

#include "kernels/tuned/coded_matrix.h"
#include "runtime/ops/call.h"

namespace milrun {

// A compressed weight, with the tensors that hold it.
struct CodedWeight {
  tuned::CodedMatrix matrix;
  std::vector<Tensor> storage;
};

// What a dense `constexpr_*` op would expand, as a matrix with a row for each position along the first axis, if it has
// that form. `rounding` is the dtype that its result would be rounded to. The arguments must outlive the result.
std::optional<tuned::CodedMatrix> coded_matrix(const Call& c, DType rounding);

}  // namespace milrun
