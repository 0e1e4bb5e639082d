#pragma once

#include <optional>

#include "kernels/contraction.h"
#include "runtime/ops/call.h"

namespace milrun::ane {

// A product op, as the Neural Engine sums it. Of an attention, these are its scores before they are scaled.
struct Product {
  struct Factor {
    std::string_view name;
    int nth = 0;
  };

  Contraction sizes;
  Factor left;
  Factor right;
};

// Nothing for another op, for an empty one, or unless the result is fp16.
std::optional<Product> product_of(const Call& call);

// For an op that has just run, at any precision: the largest magnitude that one of its sums takes on its way, if that
// is at least `floor`. It is 0 otherwise, for an op that is no product, and where an operand is not finite.
double largest_partial_sum(const Call& call, double floor);

}  // namespace milrun::ane
