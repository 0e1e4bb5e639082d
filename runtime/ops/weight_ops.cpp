#include "kernels/tuned/scratch.h"
#include "kernels/tuned/sparse.h"
#include "runtime/ops/coded_weights.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/quantization.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

constexpr DTypeSet kPaletteValues = kInt8 | kUint8 | kFloats;
constexpr DTypeSet kQuantized = kInt4 | kUint4 | kPaletteValues;
constexpr DTypeSet kPaletteIndices = kUint1 | kUint2 | kUint3 | kUint4 | kUint6 | kUint8;

// Appends the next result. It starts as zeros so that spare bits are defined.
ref::StoredOut add_result(Call& c, DType held) {
  Tensor result = Tensor::zeros(held, c.result_shape(static_cast<int>(c.results().size())));
  c.results().emplace_back(result);
  return {result.mutable_data(), result.dtype()};
}

// Only the declared precision rounds a product to fp16. Even an fp64 run holds it as fp32, which is enough for the
// product of an fp16 scale and an 8-bit integer.
ref::StoredOut add_scaled_result(Call& c) {
  return add_result(c, c.context().rounding_dtype(c.dtype("scale")) == kFp16 ? kFp16 : kFp32);
}

// Floats stay as they are held, which is wider than declared if they are such a product.
ref::StoredOut add_copied_result(Call& c, std::string_view source) {
  return add_result(c, is_float(c.dtype(source)) ? c.tensor(source).dtype() : c.dtype(source));
}

// A constant is held that way already; a computed value is not.
Tensor as_declared(const Call& c, std::string_view name) { return c.tensor(name).as(c.dtype(name)); }

// Before iOS18, narrow elements come packed in a vector of bytes, with their shape beside it.
Shape packed_shape(const Call& c, std::string_view name, DType dtype) {
  const Shape shape = shape_argument(c, "shape");
  const auto bytes = static_cast<int64_t>(byte_size(dtype, shape.count()));
  require(c.shape(name) == Shape{bytes}, name, " must be the ", bytes, " bytes that hold ", dtype, shape);
  return shape;
}

Tensor unpacked(const Call& c, std::string_view name, DType dtype) {
  return {dtype, packed_shape(c, name, dtype), as_declared(c, name).storage()};
}

void require_one_value_per_bit(const Call& c, const Tensor& mask, std::string_view values) {
  const int64_t bits = ref::count_set_bits(stored(mask));
  require(c.shape(values) == Shape{bits}, values, " must be a vector with one element for each of the ", bits,
          " bits set in the mask");
}

ref::Blocking blocking_by(const Shape& shape, const Shape& grid, std::string_view grid_name) {
  const auto divides = [](int64_t size, int64_t blocks) { return blocks > 0 ? size % blocks == 0 : size == 0; };
  require(shape.rank() > 0 && std::ranges::equal(shape, grid, divides), grid_name, " has ", grid,
          " blocks, which do not divide shape ", shape);
  return {shape, grid};
}

ref::Blocking scale_blocking(const Call& c, std::string_view shaped, std::string_view data) {
  if (c.has("offset")) {
    require(c.shape("offset") == c.shape("scale"), "offset and scale must have the same shape");
    require(is_float(c.dtype("offset")) || c.dtype("offset") == c.dtype(data), "offset is ", c.dtype("offset"),
            ", but must be a float or, like ", data, ", ", c.dtype(data));
  }
  return blocking_by(c.shape(shaped), c.shape("scale"), "scale");
}

// For iOS18: indices of dtype `index`, laid out like the argument `shaped`. The tables are left for the kernel's
// caller.
ref::Palette palette_layout(const Call& c, std::string_view shaped, DType index) {
  const Shape& shape = c.shape(shaped);
  const Shape& lut = c.shape("lut");
  require(lut.rank() == shape.rank() + 2, "lut must have two axes more than ", shaped);
  ref::Palette palette{
      .blocking = blocking_by(shape, lut.slice(0, shape.rank()), "lut"), .entries = lut[-2], .vector_size = lut[-1]};
  require(palette.entries == int64_t{1} << bit_width(index), "lut has ", palette.entries, " entries, but ", index,
          " indices need ", 1 << bit_width(index));
  require(palette.vector_size == 1 || c.has("vector_axis"), "lut holds vectors, so it needs a vector_axis");
  if (c.has("vector_axis")) palette.vector_axis = c.axis("vector_axis", shape.rank());
  palette.blocking.shape[palette.vector_axis] = checked_product(shape[palette.vector_axis], palette.vector_size);
  return palette;
}

// Before iOS18, the length of the table gives the width of the indices.
DType packed_index_dtype(const Call& c) {
  for (const DType dtype : {kUint1, kUint2, kUint4, kUint6, kUint8}) {
    if (c.shape("lut") == Shape{int64_t{1} << bit_width(dtype)}) return dtype;
  }
  throw Error("lut must be a vector of 2, 4, 16, 64 or 256 entries");
}

ref::Palette dense_palette_layout(const Call& c) {
  if (c.opset() >= kIos18) return palette_layout(c, "indices", c.dtype("indices"));
  const Shape shape = packed_shape(c, "indices", packed_index_dtype(c));
  return {.blocking = {shape, Shape::filled(shape.rank(), 1)}, .entries = c.shape("lut")[0]};
}

void run_lut_to_dense(Call& c) {
  ref::Palette palette = dense_palette_layout(c);
  palette.tables = stored(c.tensor("lut"));
  const Tensor indices =
      c.opset() >= kIos18 ? as_declared(c, "indices") : unpacked(c, "indices", packed_index_dtype(c));
  ref::look_up(palette, std::nullopt, stored(indices), add_copied_result(c, "lut"));
}

ref::Palette sparse_palette_layout(const Call& c) {
  return palette_layout(c, "indices_mask", c.dtype("indices_nonzero_data"));
}

std::vector<Shape> lut_to_sparse_shapes(const Call& c) {
  const ref::Palette palette = sparse_palette_layout(c);
  return {palette.blocking.shape, {checked_product(c.shape("indices_nonzero_data").count(), palette.vector_size)}};
}

void run_lut_to_sparse(Call& c) {
  ref::Palette palette = sparse_palette_layout(c);
  palette.tables = stored(c.tensor("lut"));
  const Tensor mask = as_declared(c, "indices_mask");
  require_one_value_per_bit(c, mask, "indices_nonzero_data");
  if (palette.vector_size == 1) {
    c.results().emplace_back(mask);
  } else {
    ref::widen_mask(palette, stored(mask), add_result(c, kUint1));
  }
  const ref::StoredIn result_mask = stored(std::get<Tensor>(c.results()[0]));
  const Tensor indices = as_declared(c, "indices_nonzero_data");
  ref::look_up(palette, result_mask, stored(indices), add_copied_result(c, "lut"));
}

Tensor checked_mask(const Call& c) {
  Tensor mask = c.opset() >= kIos18 ? as_declared(c, "mask") : unpacked(c, "mask", kUint1);
  require_one_value_per_bit(c, mask, "nonzero_data");
  return mask;
}

void run_sparse_to_dense(Call& c) {
  const Tensor mask = checked_mask(c);
  ref::fill_sparse(stored(mask), stored(c.tensor("nonzero_data")), add_copied_result(c, "nonzero_data"));
}

void run_affine_dequantize(Call& c) {
  const ref::Affine affine = affine_of(c, channel_blocking(c, "quantized_data"), "zero_point");
  ref::dequantize(affine, std::nullopt, stored(c.tensor("quantized_data")), add_scaled_result(c));
}

void run_shift_scale(Call& c) {
  const ref::Affine affine = affine_of(c, scale_blocking(c, "data", "data"), "offset");
  ref::dequantize(affine, std::nullopt, stored(c.tensor("data")), add_scaled_result(c));
}

void run_sparse_shift_scale(Call& c) {
  const ref::Affine affine = affine_of(c, scale_blocking(c, "data_mask", "nonzero_data"), "offset");
  const Tensor mask = as_declared(c, "data_mask");
  require_one_value_per_bit(c, mask, "nonzero_data");
  c.results().emplace_back(mask);
  ref::dequantize(affine, stored(mask), stored(c.tensor("nonzero_data")), add_scaled_result(c));
}

// Nothing if a block is not one run of each of its rows.
std::optional<tuned::CodedMatrix::Block> block_of(const ref::Blocking& blocking) {
  const auto& [shape, grid] = blocking;
  if (shape.rank() < 2 || shape.count() == 0 || grid.count(2, grid.rank()) != 1) return std::nullopt;
  return tuned::CodedMatrix::Block{shape[0] / grid[0], shape.count(1, shape.rank()) / grid[1]};
}

std::optional<tuned::CodedMatrix> scaled_matrix(const ref::Affine& affine, const Tensor& codes, DType rounding) {
  const std::optional<tuned::CodedMatrix::Block> block = block_of(affine.blocking);
  if (!block) return std::nullopt;
  return tuned::CodedMatrix{.rows = codes.shape()[0],
                            .depth = codes.count() / codes.shape()[0],
                            .codes = stored(codes),
                            .scales = affine.scale,
                            .offsets = affine.offset,
                            .scale_block = *block,
                            .rounds_to_fp16 = rounding == kFp16};
}

// `codes` and `offset` name its arguments.
TunedFactory tuned_expansion(std::string_view codes, std::string_view offset = "offset") {
  return [=](Call& c) -> Kernel {
    const auto matrix = coded_matrix(c, c.context().rounding_dtype(c.result_dtype()));
    if (!matrix || !tuned::is_decodable(*matrix) || !is_float(c.result_dtype())) return {};
    const DType held = matrix->tables ? matrix->tables->dtype : matrix->rounds_to_fp16 ? kFp16 : kFp32;
    c.take_rounding();
    c.write_as(held);
    const std::array slots{c.bind_as_held(codes), c.bind_as_held("lut"), c.bind_as_held("scale"),
                           c.bind_as_held(offset)};
    return [=](const Operands& io) {
      tuned::CodedMatrix now = *matrix;
      now.codes.data = io.in(slots[0]);
      if (now.tables) now.tables->data = io.in(slots[1]);
      if (now.scales) now.scales->data = io.in(slots[2]);
      if (now.offsets) now.offsets->data = io.in(slots[3]);
      tuned::decode(now, io.out(), held);
    };
  };
}

// Each component of the vectors is a palette of its own over the same indices.
Kernel tuned_vector_palette(Call& c) {
  const ref::Palette palette = dense_palette_layout(c);
  const Shape& shape = c.shape("indices");
  const Shape& grid = palette.blocking.grid;
  const DType held = c.held_dtype("lut");
  const bool has_whole_blocks = shape[palette.vector_axis] % grid[palette.vector_axis] == 0;
  const auto block = has_whole_blocks ? block_of({shape, grid}) : std::nullopt;
  if (!block || (held != kFp16 && held != kFp32) || c.held_dtype("indices") != c.dtype("indices")) return {};
  const int64_t bytes = byte_size(held, 1);
  const int64_t entries = grid.count() * palette.entries;
  const int64_t size = palette.vector_size;
  const int64_t inner = shape.count(palette.vector_axis + 1, shape.rank());
  const tuned::ViewCopy pick({entries}, {{size}}, {{1}}, bytes);
  const tuned::ViewCopy spread({shape.count() / inner, inner}, {{inner, 1}}, {{size * inner, 1}}, bytes);
  c.take_rounding();
  c.write_as(held);
  c.reserve_scratch((entries + shape.count()) * bytes);
  return [=, indices = c.bind_as_held("indices"), lut = c.bind_as_held("lut"),
          index = c.dtype("indices")](const Operands& io) {
    const tuned::CodedMatrix component{.rows = shape[0],
                                       .depth = shape.count() / shape[0],
                                       .codes = {io.in(indices), index, shape.count()},
                                       .tables = ref::StoredIn{io.scratch(), held, entries},
                                       .table_block = *block};
    void* decoded = tuned::skip_bytes(io.scratch(), entries * bytes);
    for (int64_t i = 0; i < size; ++i) {
      pick(tuned::skip_bytes(io.in(lut), i * bytes), io.scratch());
      tuned::decode(component, decoded, held);
      spread(decoded, tuned::skip_bytes(io.out(), i * inner * bytes));
    }
  };
}

Kernel tuned_palette(Call& c) {
  return dense_palette_layout(c).vector_size > 1 ? tuned_vector_palette(c) : tuned_expansion("indices")(c);
}

Kernel tuned_sparse_to_dense(Call& c) {
  const DType held = c.held_dtype("nonzero_data");
  if (bit_width(held) < 8 || (held != c.dtype("nonzero_data") && held != kFp32)) return {};
  c.take_rounding();
  c.write_as(held);
  return [=, mask = checked_mask(c), count = c.shape("nonzero_data").count(), values = c.bind_as_held("nonzero_data")](
             const Operands& io) { tuned::fill_sparse(stored(mask), {io.in(values), held, count}, io.out()); };
}

DTypeRule mask_and_dtype_of(std::string_view name) {
  return [name](const Call& c) { return std::vector{kUint1, c.dtype(name)}; };
}

}  // namespace

std::optional<tuned::CodedMatrix> coded_matrix(const Call& c, DType rounding) {
  const std::string& op = c.op().type;
  if (op == "constexpr_affine_dequantize")
    return scaled_matrix(affine_of(c, channel_blocking(c, "quantized_data"), "zero_point"), c.tensor("quantized_data"),
                         rounding);
  if (op == "constexpr_blockwise_shift_scale")
    return scaled_matrix(affine_of(c, scale_blocking(c, "data", "data"), "offset"), c.tensor("data"), rounding);
  if (op != "constexpr_lut_to_dense" || c.held_dtype("indices") != c.dtype("indices")) return std::nullopt;
  const ref::Palette palette = dense_palette_layout(c);
  const std::optional<tuned::CodedMatrix::Block> block = block_of(palette.blocking);
  if (!block || palette.vector_size != 1) return std::nullopt;
  const Tensor indices = c.opset() >= kIos18 ? c.tensor("indices") : unpacked(c, "indices", packed_index_dtype(c));
  return tuned::CodedMatrix{.rows = indices.shape()[0],
                            .depth = indices.count() / indices.shape()[0],
                            .codes = stored(indices),
                            .tables = stored(c.tensor("lut")),
                            .table_block = *block};
}

std::vector<OpDef> weight_ops() {
  const Parameter scale = parameter("scale", kFloats);
  const Parameter offset = parameter("offset", kQuantized).optional();
  const Parameter lut = parameter("lut", kPaletteValues);
  const Parameter vector_axis = parameter("vector_axis", kInt32).since(kIos18).optional();
  const Parameter shape = parameter("shape", kUint32).until(kIos18);
  std::vector<OpDef> ops{
      {
          .name = "constexpr_affine_dequantize",
          .versions = {kIos16},
          .parameters = {parameter("quantized_data", kInt8 | kUint8), parameter("zero_point", kInt8 | kUint8 | kFp32),
                         scale, parameter("axis", kInt32)},
          .role = Role::kScaledWeight,
          .dtypes = dtype_of("scale"),
          .shapes = [](const Call& c) { return std::vector{channel_blocking(c, "quantized_data").shape}; },
          .reference = run_affine_dequantize,
          .tuned = tuned_expansion("quantized_data", "zero_point"),
      },
      {
          .name = "constexpr_blockwise_shift_scale",
          .versions = {kIos18},
          .parameters = {parameter("data", kQuantized), scale, offset},
          .role = Role::kScaledWeight,
          .dtypes = dtype_of("scale"),
          .shapes = [](const Call& c) { return std::vector{scale_blocking(c, "data", "data").shape}; },
          .reference = run_shift_scale,
          .tuned = tuned_expansion("data"),
          .reading = "`scale * (data - offset)` is rounded once: to the dtype of `scale` at the declared precision, "
                     "else to fp32.",
      },
      {
          .name = "constexpr_cast",
          .versions = {kIos16, kIos18},
          .parameters = {parameter("source_val", kFp16), parameter("output_dtype", kString)},
          .dtypes =
              [](const Call& c) {
                c.choice("output_dtype", {"fp32"});
                return std::vector{kFp32};
              },
          .shapes = shape_of("source_val"),
          .reference = [](Call& c) { c.results() = {c.tensor("source_val").as(kFp32)}; },
      },
      {
          .name = "constexpr_lut_to_dense",
          .versions = {kIos16, kIos18},
          .parameters = {parameter("indices", kUint8).from(kIos18, kPaletteIndices), lut, shape, vector_axis},
          .role = Role::kPaletteWeight,
          .dtypes = dtype_of("lut"),
          .shapes = [](const Call& c) { return std::vector{dense_palette_layout(c).blocking.shape}; },
          .reference = run_lut_to_dense,
          .tuned = tuned_palette,
      },
      {
          .name = "constexpr_lut_to_sparse",
          .versions = {kIos18},
          .parameters = {parameter("indices_mask", kUint1), parameter("indices_nonzero_data", kPaletteIndices), lut,
                         vector_axis},
          .role = Role::kPaletteWeight,
          .dtypes = mask_and_dtype_of("lut"),
          .shapes = lut_to_sparse_shapes,
          .reference = run_lut_to_sparse,
      },
      {
          .name = "constexpr_sparse_blockwise_shift_scale",
          .versions = {kIos18},
          .parameters = {parameter("data_mask", kUint1), parameter("nonzero_data", kQuantized), scale, offset},
          .role = Role::kScaledWeight,
          .dtypes = mask_and_dtype_of("scale"),
          .shapes =
              [](const Call& c) {
                return std::vector{scale_blocking(c, "data_mask", "nonzero_data").shape, c.shape("nonzero_data")};
              },
          .reference = run_sparse_shift_scale,
      },
      {
          .name = "constexpr_sparse_to_dense",
          .versions = {kIos16, kIos18},
          .parameters = {parameter("nonzero_data", kPaletteValues).from(kIos18, kQuantized),
                         parameter("mask", kUint8).from(kIos18, kUint1), shape},
          .role = Role::kPrunedWeight,
          .dtypes = dtype_of("nonzero_data"),
          .shapes =
              [](const Call& c) {
                return std::vector{c.opset() >= kIos18 ? c.shape("mask") : packed_shape(c, "mask", kUint1)};
              },
          .reference = run_sparse_to_dense,
          .tuned = tuned_sparse_to_dense,
      },
  };
  for (OpDef& op : ops) op.nature = Nature::kWeight;
  return ops;
}

}  // namespace milrun
