#include <cctype>
#include <limits>

#include "kernels/reference/product.h"
#include "kernels/reference/reduction.h"
#include "runtime/ops/numeric_args.h"
#include "runtime/ops/product_args.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

OpDef linear_op() {
  return {
      .name = "linear",
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kNumbers), parameter("weight").like("x").from(kIos17, kNumbers),
                     parameter("bias").like("weight").optional()},
      .shapes =
          [](const Call& c) {
            const int64_t columns = linear_geometry(c).columns;
            return std::vector{c.shape("x").with(-1, columns)};
          },
      .reference =
          [](Call& c) {
            ref::matmul(linear_geometry(c), arithmetic_of(c, {"x", "weight"}), c.in("x"), c.in("weight"),
                        c.optional_in("bias"), c.out());
          },
      .tuned = tuned_linear(),
      .multiply_adds = [](const Call& c, const Shape& result) { return result.count() * c.shape("x")[-1]; },
  };
}

// Where the dtypes differ, one operand is a weight, and the result follows the other.
std::vector<DType> matmul_dtype(const Call& c) {
  require(c.dtype("x") == c.dtype("y") || c.is_constant("x") != c.is_constant("y"), "x is ", c.dtype("x"), " and y is ",
          c.dtype("y"), "; they may differ only if exactly one of them is constant");
  return {c.dtype(c.is_constant("x") ? "y" : "x")};
}

std::vector<Shape> matmul_shape(const Call& c) {
  const MatmulGeometry geometry = matmul_geometry(c);
  Shape shape = geometry.batch;
  if (c.rank("x") > 1) shape.push_back(geometry.rows);
  if (c.rank("y") > 1) shape.push_back(geometry.columns);
  return {shape};
}

OpDef matmul_op() {
  return {
      .name = "matmul",
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kNumbers), input("y").like("x").from(kIos17, kNumbers),
                     parameter("transpose_x", kBool).or_default(false),
                     parameter("transpose_y", kBool).or_default(false)},
      .dtypes = matmul_dtype,
      .shapes = matmul_shape,
      .reference =
          [](Call& c) {
            ref::matmul(matmul_geometry(c), arithmetic_of(c, {"x", "y"}), c.in("x"), c.in("y"), std::nullopt, c.out());
          },
      .tuned = tuned_matmul(),
      .multiply_adds =
          [](const Call& c, const Shape& result) {
            return result.count() * c.shape("x")[c.flag("transpose_x") && c.rank("x") > 1 ? -2 : -1];
          },
      .reading = "Rank-1 operands and int32 weights run as defined, although devices were seen to refuse them.",
  };
}

// With its letters renamed a, b, c... in order of first use.
std::string canonical_equation(std::string_view equation) {
  std::string letters;
  std::string canonical;
  for (const char symbol : equation) {
    if (std::isalpha(static_cast<unsigned char>(symbol)) != 0) {
      if (letters.find(symbol) == std::string::npos) letters += symbol;
      canonical += static_cast<char>('a' + letters.find(symbol));
    } else if (symbol != ' ') {
      canonical += symbol;
    }
  }
  return canonical;
}

std::vector<Shape> einsum_shape(const Call& c) {
  require(c.count("values") == 2, "values must be two tensors, not ", c.count("values"));
  require(c.dtype("values", 0) == c.dtype("values", 1), "the two values must have the same dtype");
  const std::string equation = canonical_equation(c.text("equation"));
  require(equation == "abcd,adce->abce" || equation == "abc,cbd->abd", "equation is '", c.text("equation"),
          "', but MIL has only 'nchw,nwhu->nchu' and 'chw,whu->chu', in any letters");
  const auto rank = static_cast<int>(equation.find(','));
  const Shape& x = c.shape("values", 0);
  const Shape& y = c.shape("values", 1);
  require(x.rank() == rank && y.rank() == rank && x[-1] == y[-3], "shapes ", x, " and ", y, " do not fit '",
          c.text("equation"), "'");
  return {broadcast(x.with(-1, 1), y.with(-3, 1))};
}

OpDef einsum_op() {
  return {
      .name = "einsum",
      .parameters = {input("values", kNumbers).variadic(), parameter("equation", kString)},
      .dtypes = dtype_of("values"),
      .shapes = einsum_shape,
      .reference =
          [](Call& c) {
            ref::contract_width_with_channels(arithmetic_of(c, {"values"}), c.in("values", 0), c.in("values", 1),
                                              c.out());
          },
      .tuned = tuned_einsum,
      .multiply_adds = [](const Call& c, const Shape& result) { return result.count() * c.shape("values")[-1]; },
  };
}

std::vector<Shape> attention_shape(const Call& c) {
  require_rank(c, "query", 3);
  const Shape& query = c.shape("query");
  require_rank(c, "key", query.rank(), query.rank());
  require_rank(c, "value", query.rank(), query.rank());
  const int64_t keys = c.shape("key")[-2];
  const int64_t width = c.shape("value")[-1];
  require_shape(c, "key", query.with(-2, keys));
  require_shape(c, "value", c.shape("key").with(-1, width));
  if (c.has("attn_mask")) {
    const Shape scores = query.with(-1, keys);
    require(broadcast(scores, c.shape("attn_mask")) == scores, "attn_mask has shape ", c.shape("attn_mask"),
            ", but must broadcast to the scores, ", scores);
  }
  return {query.with(-1, width)};
}

void attention(Call& c) {
  std::optional<ref::AttentionMask> mask;
  if (c.has("attn_mask")) mask = {c.in("attn_mask"), c.dtype("attn_mask") == kBool};
  ref::attention(c.in("query"), c.in("key"), c.in("value"), mask, c.out());
}

std::string query_without_keys(const Call& c) {
  if (!c.has("attn_mask")) return {};
  const double hidden = c.dtype("attn_mask") == kBool ? 0 : -std::numeric_limits<double>::infinity();
  const AxisSet keys = AxisSet().set(std::max(c.rank("attn_mask") - 1, 0));
  if (!ref::any_group(c.in("attn_mask"), keys, [=](ref::Values row) { return ref::largest(row) == hidden; })) return {};
  return "attn_mask hides every key from a query, for which milrun gives NaN and PyTorch 0; MIL leaves the result open";
}

OpDef attention_op() {
  return {
      .name = "scaled_dot_product_attention",
      .versions = {kIos18},
      .parameters = {input("query", kFloats), input("key").like("query"), input("value").like("query"),
                     input("attn_mask", kFloats | kBool).optional()},
      .dtypes = dtype_of("query"),
      .shapes = attention_shape,
      .reference = attention,
      .tuned = tuned_attention(),
      .open_behaviour = query_without_keys,
      .multiply_adds =
          [](const Call& c, const Shape& result) {
            return (c.shape("query").count() + result.count()) * c.shape("key")[-2];
          },
      .reading = "A query whose keys are all masked gives NaN, as `softmax` does.",
  };
}

}  // namespace

std::vector<OpDef> product_ops() { return {einsum_op(), linear_op(), matmul_op(), attention_op()}; }

}  // namespace milrun
