#include "runtime/ops/product_args.h"

#include "runtime/ops/numeric_args.h"

namespace milrun {

MatmulGeometry matmul_geometry(const Call& c) {
  require_rank(c, "x", 1);
  require_rank(c, "y", 1);
  const Shape x = c.rank("x") == 1 ? c.shape("x").inserted(0, 1) : c.shape("x");
  const Shape y = c.rank("y") == 1 ? c.shape("y").inserted(1, 1) : c.shape("y");
  MatmulGeometry geometry{.x_batch = x.slice(0, x.rank() - 2),
                          .y_batch = y.slice(0, y.rank() - 2),
                          .transpose_x = c.flag("transpose_x") && c.rank("x") > 1,
                          .transpose_y = c.flag("transpose_y") && c.rank("y") > 1};
  geometry.rows = x[geometry.transpose_x ? -1 : -2];
  geometry.depth = x[geometry.transpose_x ? -2 : -1];
  geometry.columns = y[geometry.transpose_y ? -2 : -1];
  const int64_t y_rows = y[geometry.transpose_y ? -1 : -2];
  require(geometry.depth == y_rows, "after any transposing, x has ", geometry.depth, " columns but y has ", y_rows,
          " rows; they must be equal");
  geometry.batch = broadcast(geometry.x_batch, geometry.y_batch);
  return geometry;
}

MatmulGeometry linear_geometry(const Call& c) {
  require_rank(c, "x", 1);
  require_rank(c, "weight", 2, 2);
  const Shape& x = c.shape("x");
  const Shape& weight = c.shape("weight");
  require(x[-1] == weight[1], "x has ", x[-1], " features, but weight, which is [out, in], expects ", weight[1]);
  require_shape(c, "bias", {weight[0]});
  return {.rows = x.count(0, x.rank() - 1), .depth = x[-1], .columns = weight[0], .transpose_y = true};
}

}  // namespace milrun
