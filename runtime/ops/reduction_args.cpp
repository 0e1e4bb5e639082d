#include "runtime/ops/reduction_args.h"

namespace milrun {

AxisSet listed_axes(const Call& c) {
  const int rank = c.rank("x");
  if (!c.has("axes")) return {(1U << rank) - 1};
  AxisSet axes;
  for (const int64_t given : c.integers("axes")) {
    const int axis = normalize_axis(given, rank);
    require(!axes[axis], "axes lists axis ", axis, " twice");
    axes.set(axis);
  }
  return axes;
}

int single_axis(const Call& c) { return c.axis("axis", std::max(c.rank("x"), 1)); }

}  // namespace milrun
