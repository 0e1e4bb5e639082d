#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace milrun::tuned {

// x is [outer, length, inner], and the results are [outer, count, inner]. No size may be 0.
struct RankedLines {
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t count;
  bool ascending;
};

// The first elements of each line of fp32 or int32, in the order of `ref::Ranking`. Either result may be null.
void rank_lines(const RankedLines& lines, DType dtype, const void* x, void* values, int32_t* positions);

}  // namespace milrun::tuned
