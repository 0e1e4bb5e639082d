#include "kernels/tuned/matmul.h"
#include "runtime/ops/product_args.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"

namespace milrun {
namespace {

bool covers(const Call& c, std::string_view y) {
  return is_float(c.dtype("x")) && is_float(c.dtype(y)) && c.shape("x").count() > 0 && c.shape(y).count() > 0;
}

Kernel coded_product(Call& c, MatmulGeometry geometry, const Fusion& fusion) {
  geometry.transpose_y = true;
  const tuned::Matmul matmul(geometry, kFp32, kFp32);
  c.reserve_scratch(matmul.scratch_bytes());
  return [matmul, y = fusion.coded, x = c.bind("x"), bias = c.bind("bias"),
          finish = Finish(c, fusion)](const Operands& io) {
    matmul(io.in(x), {.coded = &y->matrix}, io.in(bias), io.out(), io.scratch(), finish(io));
  };
}

Kernel product(Call& c, const MatmulGeometry& geometry, std::string_view y_name, const Fusion& fusion) {
  if (fusion.coded) return coded_product(c, geometry, fusion);
  WeightSlot y(c, y_name);
  const tuned::Matmul matmul(geometry, c.result_working_dtype(), y.dtype());
  if (matmul.can_pack()) y.pack_if_constant(c, y_name, "panels", matmul);
  c.reserve_scratch(matmul.scratch_bytes());
  return [matmul, y, x = c.bind("x"), bias = c.bind("bias"), finish = Finish(c, fusion)](const Operands& io) {
    const tuned::Weights weights =
        y.packed() != nullptr ? tuned::Weights{y.packed(), true} : tuned::Weights{y.stored(io)};
    matmul(io.in(x), weights, io.in(bias), io.out(), io.scratch(), finish(io));
  };
}

}  // namespace

TunedFactory tuned_linear() {
  return Fusable{[](const Call& c) { return covers(c, "weight"); },
                 [](Call& c, const Fusion& fusion) { return product(c, linear_geometry(c), "weight", fusion); }};
}

TunedFactory tuned_matmul() {
  return Fusable{[](const Call& c) { return covers(c, "y"); },
                 [](Call& c, const Fusion& fusion) { return product(c, matmul_geometry(c), "y", fusion); }};
}

Kernel tuned_attention(Call& c) {
  const Shape& query = c.shape("query");
  const Shape& value = c.shape("value");
  if (query.count() == 0 || value.count() == 0) return {};
  std::optional<tuned::Attention::Mask> mask;
  if (c.has("attn_mask")) mask = {c.shape("attn_mask"), c.dtype("attn_mask") == kBool};
  const tuned::Attention attention({query.slice(0, query.rank() - 2), query[-2], value[-2], query[-1], value[-1]}, mask,
                                   c.result_working_dtype());
  const std::array slots{c.bind("query"), c.bind("key"), c.bind("value"), c.bind("attn_mask")};
  return [attention, slots, finish = Finish(c)](const Operands& io) {
    attention({io.in(slots[0]), io.in(slots[1]), io.in(slots[2]), io.in(slots[3]), io.out()}, finish(io));
  };
}

}  // namespace milrun
