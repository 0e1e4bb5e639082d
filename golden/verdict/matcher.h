#pragma once

#include <span>

#include "golden/verdict/candidates.h"
#include "golden/verdict/weight_bounds.h"

namespace milrun::golden {

struct Original {
  Tensor values;  // Not defined if none was found.
  std::string name;
  // Where a factor was fitted or another candidate fits as well: how uncertain each of so many equal parts is, as a
  // share of its size.
  std::vector<double> slack;
  bool is_near = true;  // No further from the constant than rounding takes it.
};

// Whether it holds only numbers such as 0, 1.5 and infinity. Those were most likely exact, or are damaged for good.
bool looks_exact(const Tensor& constant, DType declared);

// The candidate that rounding to fp16, or a compression with these `radii`, turns into `stored`: as it is, transposed,
// in runs of rows, or with a factor. A factor is taken from `stored`, so a wrong one stays wrong.
Original find_original(const Tensor& stored, const Radii& radii, std::span<const Candidate> candidates);

}  // namespace milrun::golden
