#include "kernels/tuned/grid.h"
#include "kernels/tuned/matmul.h"
#include "runtime/ops/product_args.h"
#include "runtime/ops/tuned/deferred_copy.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"

namespace milrun {
namespace {

bool covers(const Call& c, std::string_view y) {
  return is_float(c.dtype("x")) == is_float(c.dtype(y)) && c.shape("x").count() > 0 && c.shape(y).count() > 0;
}

Kernel coded_product(Call& c, MatmulGeometry geometry, const Fusion& fusion) {
  geometry.transpose_y = true;
  const tuned::Matmul matmul(geometry, kFp32, kFp32);
  c.reserve_scratch(matmul.scratch_bytes());
  return [matmul, y = packed_once(c, *fusion.coded), x = c.bind("x"), bias = c.bind("bias"),
          finish = Finish(c, fusion)](const Operands& io) {
    matmul(io.in(x), {.coded = &y.matrix}, io.in(bias), io.out(), io.scratch(), finish(io));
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

// Where the keys or values of each head lie. A deferred copy is made after all if a head is not one run.
class HeadPlaces {
 public:
  HeadPlaces(const void* data, bool is_deferred, int64_t head_length) : data_(data) {
    if (!is_deferred) return;
    const DeferredCopy& deferred = DeferredCopy::behind(data);
    Shape sizes = deferred.view.shape;
    Shape strides = deferred.view.strides;
    tuned::merge_axes(sizes, {&strides, 1});
    if (strides[-1] != 1 || sizes[-1] % head_length != 0) {
      copy_ = deferred.copied();
      data_ = copy_.data();
      return;
    }
    data_ = deferred.source.data();
    sizes[-1] /= head_length;
    strides[-1] = head_length;
    offsets_.reserve(sizes.count());
    for_each_index(sizes, [&](const Index& head) { offsets_.push_back(deferred.view.offset + dot(head, strides)); });
  }

  tuned::Attention::Heads heads() const { return {data_, offsets_.empty() ? nullptr : offsets_.data()}; }

 private:
  const void* data_;
  std::vector<int64_t> offsets_;
  Tensor copy_;
};

}  // namespace

TunedFactory tuned_linear() {
  return Fusable{[](const Call& c) { return covers(c, "weight"); },
                 [](Call& c, const Fusion& fusion) { return product(c, linear_geometry(c), "weight", fusion); }};
}

TunedFactory tuned_matmul() {
  return Fusable{[](const Call& c) { return covers(c, "y"); },
                 [](Call& c, const Fusion& fusion) { return product(c, matmul_geometry(c), "y", fusion); }};
}

Kernel tuned_einsum(Call& c) {
  const auto with_batch = [](const Shape& shape) { return shape.rank() == 3 ? shape.inserted(0, 1) : shape; };
  const Shape x = with_batch(c.shape("values", 0));
  const Shape y = with_batch(c.shape("values", 1));
  if (!is_float(c.result_dtype()) || x.count() == 0 || y.count() == 0) return {};
  const tuned::Einsum einsum(x, y, c.result_working_dtype(), c.held_dtype("values", 1));
  const std::array slots{c.bind("values", 0), c.bind_as_held("values", 1)};
  return [einsum, slots, finish = Finish(c)](const Operands& io) {
    einsum(io.in(slots[0]), io.in(slots[1]), io.out(), finish(io));
  };
}

TunedFactory tuned_attention(bool key_is_deferred, bool value_is_deferred) {
  return [=](Call& c) -> Kernel {
    const Shape& query = c.shape("query");
    const Shape& value = c.shape("value");
    if (query.count() == 0 || value.count() == 0) return {};
    std::optional<tuned::Attention::Mask> mask;
    if (c.has("attn_mask")) mask = {c.shape("attn_mask"), c.dtype("attn_mask") == kBool};
    const tuned::Attention::Sizes sizes{query.slice(0, query.rank() - 2), query[-2], value[-2], query[-1], value[-1]};
    const tuned::Attention attention(sizes, mask, c.result_working_dtype());
    const std::array slots{c.bind("query"), c.bind("key"), c.bind("value"), c.bind("attn_mask")};
    return [=, finish = Finish(c)](const Operands& io) {
      const HeadPlaces keys(io.in(slots[1]), key_is_deferred, sizes.keys * sizes.depth);
      const HeadPlaces values(io.in(slots[2]), value_is_deferred, sizes.keys * sizes.width);
      attention({io.in(slots[0]), keys.heads(), values.heads(), io.in(slots[3]), io.out()}, finish(io));
    };
  };
}

}  // namespace milrun
