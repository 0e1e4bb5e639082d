#pragma once

#include <optional>
#include <vector>

#include "golden/finding.h"
#include "runtime/ir/tensor.h"

// What can be said of outputs that have the wrong shape.
namespace milrun::golden {

// Where two tensors differ in the length of one axis, aligns them and names what is extra or missing.
std::optional<Finding> align(const Tensor& actual, const Tensor& expected);

// Where the program's pieces follow one rule for splitting and the source's another, says so.
std::optional<Finding> compare_split_rules(const std::vector<Shape>& pieces, const std::vector<Shape>& expected_pieces);

}  // namespace milrun::golden
