#pragma once

#include "kernels/reference/quantization.h"

namespace milrun::tuned {

// y has one element for each bit of the mask: the next of `non_zero` where it is set, and otherwise 0. Elements take
// 1, 2 or 4 bytes, and there is one for each bit that is set.
void fill_sparse(const ref::StoredIn& mask, const ref::StoredIn& non_zero, void* y);

}  // namespace milrun::tuned
