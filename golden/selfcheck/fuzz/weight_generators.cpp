// Calls of the ops that quantize values or expand compressed weights.
#include <numeric>

#include "golden/selfcheck/fuzz/generators.h"

namespace milrun::golden {
namespace {

using enum Draw::Values;

Tensor any_integers(Draw& d, DType dtype, const Shape& shape) {
  return d.whole_numbers(dtype, shape, lowest_value(dtype), highest_value(dtype));
}

Shape weight_shape(Draw& d) { return d.shape(1, 4, 1); }

// Gives the scale and the zero point, each for the whole tensor or along one axis.
void give_affine(Draw& d, const Shape& shape, bool needs_zero_point) {
  const bool has_axis = d.wants("axis");
  const Shape vector = has_axis ? Shape{shape[d.axis("axis", shape.rank())]} : Shape();
  d.data("scale", d.chance(0.7) ? vector : Shape(), kPositive);
  if (needs_zero_point || d.wants("zero_point")) d.data("zero_point", d.chance(0.7) ? vector : Shape());
}

void quantize(Draw& d) {
  const Shape shape = d.shape(1, 4);
  d.data("input", shape);
  d.fix_dtype("zero_point", *dtype_named(d.word("output_dtype", {"int8", "uint8"})));
  give_affine(d, shape, false);
}

void dequantize(Draw& d) {
  const Shape shape = d.shape(1, 4);
  d.data("input", shape);
  give_affine(d, shape, false);
}

void affine_dequantize(Draw& d) {
  const Shape shape = weight_shape(d);
  d.data("quantized_data", shape);
  give_affine(d, shape, true);
}

// A number of blocks for each axis that divides its size.
Shape blocks_of(Draw& d, const Shape& shape) {
  Shape blocks = shape;
  for (int64_t& count : blocks) count = std::gcd(count, d.pick<int64_t>({1, 2, 3, 4, count}));
  return blocks;
}

void give_shift_scale(Draw& d, const Shape& shape, Draw::Name data) {
  const Shape blocks = blocks_of(d, shape);
  d.data("scale", blocks, kModerate);
  if (!d.wants("offset")) return;
  if (!is_float(d.dtype("offset"))) d.fix_dtype("offset", d.dtype(data));
  d.data("offset", blocks, kModerate);
}

void give_lut(Draw& d, const Shape& shape, DType indices) {
  const int64_t vector_size = d.pick({1, 1, 2, 3});
  Shape blocks = blocks_of(d, shape);
  if (blocks.count() << bit_width(indices) > 4096) blocks = Shape::filled(shape.rank(), 1);
  d.data("lut", blocks.joined({int64_t{1} << bit_width(indices), vector_size}));
  if (vector_size > 1 || d.chance(0.3)) d.axis("vector_axis", shape.rank());
}

// Returns the number of bits that are set.
int64_t give_mask(Draw& d, Draw::Name name, const Shape& shape) {
  const Tensor mask = any_integers(d, kUint1, shape);
  const auto bytes = static_cast<int64_t>(mask.size_bytes());
  d.give(name, d.since(kIos18) ? mask : Tensor(kUint8, {bytes}, mask.storage()));
  return std::ranges::count(mask.to_vector(), 1);
}

void lut_to_dense(Draw& d) {
  const Shape shape = weight_shape(d);
  if (d.since(kIos18)) {
    d.give("indices", any_integers(d, d.dtype("indices"), shape));
    return give_lut(d, shape, d.dtype("indices"));
  }
  const int bits = d.pick({1, 2, 4, 6, 8});
  d.give("indices", any_integers(d, kUint8, {ceil_div(shape.count() * bits, 8)}));
  d.data("lut", {int64_t{1} << bits});
  d.list("shape", {shape.begin(), shape.end()});
}

void sparse_to_dense(Draw& d) {
  const Shape shape = weight_shape(d);
  d.data("nonzero_data", {give_mask(d, "mask", shape)});
  if (d.offers("shape")) d.list("shape", {shape.begin(), shape.end()});
}

void lut_to_sparse(Draw& d) {
  const Shape shape = weight_shape(d);
  const DType indices = d.dtype("indices_nonzero_data");
  d.give("indices_nonzero_data", any_integers(d, indices, {give_mask(d, "indices_mask", shape)}));
  give_lut(d, shape, indices);
}

void blockwise_shift_scale(Draw& d) {
  const Shape shape = weight_shape(d);
  d.data("data", shape);
  give_shift_scale(d, shape, "data");
}

void sparse_blockwise_shift_scale(Draw& d) {
  const Shape shape = weight_shape(d);
  d.data("nonzero_data", {give_mask(d, "data_mask", shape)});
  give_shift_scale(d, shape, "nonzero_data");
}

void constexpr_cast(Draw& d) {
  d.data("source_val", d.shape(0, 4));
  d.word("output_dtype", {"fp32"});
}

}  // namespace

Generators weight_generators() {
  return {
      {"constexpr_affine_dequantize", affine_dequantize},
      {"constexpr_blockwise_shift_scale", blockwise_shift_scale},
      {"constexpr_cast", constexpr_cast},
      {"constexpr_lut_to_dense", lut_to_dense},
      {"constexpr_lut_to_sparse", lut_to_sparse},
      {"constexpr_sparse_blockwise_shift_scale", sparse_blockwise_shift_scale},
      {"constexpr_sparse_to_dense", sparse_to_dense},
      {"dequantize", dequantize},
      {"quantize", quantize},
  };
}

}  // namespace milrun::golden
