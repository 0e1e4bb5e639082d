#pragma once

#include <string>
#include <vector>

#include "runtime/ir/tensor.h"

// What can be said of outputs that have the wrong shape.
namespace milrun::golden {

// Where two tensors differ in the length of one axis, aligns them and names what is extra or missing. Otherwise empty.
std::string describe_alignment(const Tensor& actual, const Tensor& expected);

// Where the program's pieces follow one rule for splitting and the source's another, says so. Otherwise empty.
std::string describe_split_rules(const std::vector<Shape>& pieces, const std::vector<Shape>& expected_pieces);

}  // namespace milrun::golden
