#pragma once

#include <string_view>
#include <vector>

#include "runtime/ops/op_def.h"

namespace milrun {

struct OpFamily {
  std::string_view title;
  std::vector<OpDef> ops;
};

// Every op that milrun runs.
const std::vector<OpFamily>& op_families();
// Null for an unknown name.
const OpDef* find_op(std::string_view name);

// Each is defined in the file of its name.
std::vector<OpDef> unary_ops();
std::vector<OpDef> binary_ops();
std::vector<OpDef> activation_ops();
std::vector<OpDef> reduction_ops();
std::vector<OpDef> product_ops();
std::vector<OpDef> convolution_ops();
std::vector<OpDef> pooling_ops();
std::vector<OpDef> normalization_ops();
std::vector<OpDef> recurrent_ops();
std::vector<OpDef> image_ops();
std::vector<OpDef> indexing_ops();
std::vector<OpDef> creation_ops();
std::vector<OpDef> joining_ops();
std::vector<OpDef> ordering_ops();
std::vector<OpDef> slicing_ops();
std::vector<OpDef> layout_ops();
std::vector<OpDef> quantization_ops();
std::vector<OpDef> weight_ops();
std::vector<OpDef> random_ops();
std::vector<OpDef> control_ops();
std::vector<OpDef> list_ops();

}  // namespace milrun
