// The oracle's rules for quantized values and compressed weights.
#include <bit>

#include "golden/selfcheck/torch/oracle_rules.h"

namespace milrun::golden::aten {
namespace {

at::Tensor per_axis(Args a, Name name, Name data) {
  return along(a.tensor_or(name, 0).squeeze(), a.integer("axis", 0), a.call().rank(data));
}

// Rounding the quotient may move it onto a tie.
Estimate quantize(Args a) {
  const DType dtype = *dtype_named(a.text("output_dtype"));
  const auto code = [&](const at::Tensor& steps) {
    return (steps.nan_to_num(0).round() + per_axis(a, "zero_point", "input"))
        .clamp(lowest_value(dtype), highest_value(dtype));
  };
  const at::Tensor steps = a["input"] / per_axis(a, "scale", "input");
  return {code(steps), magnitude(code(a.rounded(steps)) - code(steps))};
}

Rule dequantizing(Name data) {
  return [data](Args a) { return a.near((a[data] - per_axis(a, "zero_point", data)) * per_axis(a, "scale", data)); };
}

// Repeats each element of `blocks` until it has the sizes of `data`.
at::Tensor spread_over(at::Tensor blocks, const at::Tensor& data) {
  for (int64_t axis = 0; axis < blocks.dim(); ++axis) {
    blocks = blocks.repeat_interleave(data.size(axis) / blocks.size(axis), axis);
  }
  return blocks;
}

at::Tensor shift_and_scale(Args a, const at::Tensor& data) {
  return (data - spread_over(a.tensor_or("offset", 0), data)) * spread_over(a["scale"], data);
}

// Lays the last axis, which holds each element's vector, along `vector_axis`.
at::Tensor with_vectors_laid_out(Args a, const at::Tensor& vectors) {
  const int64_t axis = at::maybe_wrap_dim(a.integer("vector_axis", 0), vectors.dim() - 1);
  return vectors.movedim(-1, axis + 1).flatten(axis, axis + 1);
}

at::Tensor look_up(Args a, const at::Tensor& indices) {
  const at::Tensor lut = a["lut"];
  const at::Tensor tables =
      at::arange(lut.numel() / lut.size(-1) / lut.size(-2)).view(lut.sizes().slice(0, indices.dim()));
  return with_vectors_laid_out(
      a, at::embedding(lut.flatten(0, -2), spread_over(tables, indices) * lut.size(-2) + indices));
}

// Before iOS18 indices and masks are bytes that hold fields of `width` bits.
at::Tensor unpacked(Args a, Name name, int64_t width) {
  const Sizes shape = a.integers("shape");
  return unpack_bits(a[name], width, c10::multiply_integers(shape)).view(shape);
}

at::Tensor lut_to_dense(Args a) {
  if (a.since(kIos18)) return look_up(a, a["indices"]);
  return a["lut"].take(unpacked(a, "indices", std::countr_zero(static_cast<uint64_t>(a["lut"].numel()))));
}

at::Tensor dense(const at::Tensor& mask, const at::Tensor& values) {
  return at::zeros(mask.sizes(), values.options()).masked_scatter(mask != 0, values);
}

Results lut_to_sparse(Args a) {
  const at::Tensor mask = a["indices_mask"];
  const at::Tensor wide_mask = mask.repeat_interleave(a["lut"].size(-1), a.integer("vector_axis", 0));
  return {wide_mask, look_up(a, dense(mask, a["indices_nonzero_data"])).masked_select(wide_mask != 0)};
}

Results sparse_shift_and_scale(Args a) {
  const at::Tensor mask = a["data_mask"];
  return {mask, a.near(shift_and_scale(a, dense(mask, a["nonzero_data"])).masked_select(mask != 0))};
}

}  // namespace

Rules weight_rules() {
  return {
      {"constexpr_affine_dequantize", dequantizing("quantized_data")},
      {"constexpr_blockwise_shift_scale", [](Args a) { return a.near(shift_and_scale(a, a["data"])); }},
      {"constexpr_cast", [](Args a) { return a["source_val"]; }},
      {"constexpr_lut_to_dense", lut_to_dense},
      {"constexpr_lut_to_sparse", lut_to_sparse},
      {"constexpr_sparse_blockwise_shift_scale", sparse_shift_and_scale},
      {"constexpr_sparse_to_dense",
       [](Args a) { return dense(a.since(kIos18) ? a["mask"] : unpacked(a, "mask", 1), a["nonzero_data"]); }},
      {"dequantize", dequantizing("input")},
      {"quantize", quantize},
  };
}

}  // namespace milrun::golden::aten
