#include "kernels/tuned/grid.h"

#include <algorithm>

namespace milrun::tuned {

void merge_axes(Shape& sizes, std::span<Shape> strides) {
  int kept = 0;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    const auto continues = [&](const Shape& set) { return set[kept - 1] == set[axis] * sizes[axis]; };
    if (kept > 0 && std::ranges::all_of(strides, continues)) {
      sizes[kept - 1] *= sizes[axis];
    } else {
      sizes[kept++] = sizes[axis];
    }
    for (Shape& set : strides) set[kept - 1] = set[axis];
  }
  sizes = kept == 0 ? Shape{1} : sizes.slice(0, kept);
  for (Shape& set : strides) set = kept == 0 ? Shape{1} : set.slice(0, kept);
}

}  // namespace milrun::tuned
