#include "runtime/device/products.h"

#include "kernels/tuned/neural_engine.h"
#include "kernels/tuned/survey.h"
#include "runtime/ops/product_args.h"
#include "runtime/ops/window_args.h"

namespace milrun::ane {
namespace {

std::optional<Product> any_product_of(const Call& c) {
  const std::string& type = c.op().type;
  if (type == "conv") return Product{Contraction::of_conv(conv_geometry(c), false), {"weight"}, {"x"}};
  if (type == "conv_transpose")
    return Product{Contraction::of_conv(conv_transpose_geometry(c), true), {"weight"}, {"x"}};
  if (type == "linear") return Product{Contraction::of_matmul(linear_geometry(c)), {"x"}, {"weight"}};
  if (type == "matmul") return Product{Contraction::of_matmul(matmul_geometry(c)), {"x"}, {"y"}};
  if (type == "einsum") {
    const auto batched = [](const Shape& shape) { return shape.rank() == 3 ? shape.inserted(0, 1) : shape; };
    return Product{Contraction::of_einsum(batched(c.shape("values", 0)), batched(c.shape("values", 1))),
                   {"values", 0},
                   {"values", 1}};
  }
  if (type != "scaled_dot_product_attention") return std::nullopt;
  const Shape& query = c.shape("query");
  const Shape batch = query.slice(0, query.rank() - 2);
  return Product{Contraction::of_matmul({batch, batch, batch, query[-2], query[-1], c.shape("key")[-2], false, true}),
                 {"query"},
                 {"key"}};
}

const float* floats_of(const Tensor& tensor) { return static_cast<const float*>(tensor.data()); }

tuned::Survey surveyed(const Tensor& floats) {
  return floats.defined() ? tuned::survey(floats.data(), kFp32, floats.count()) : tuned::Survey();
}

}  // namespace

std::optional<Product> product_of(const Call& call) {
  if (!call.op().def->multiply_adds || call.result_dtype() != kFp16) return std::nullopt;
  std::optional<Product> product = any_product_of(call);
  const auto is_empty = [&](Product::Factor factor) { return call.shape(factor.name, factor.nth).count() == 0; };
  if (product && (is_empty(product->left) || is_empty(product->right) || product->sizes.columns == 0)) product.reset();
  return product;
}

double largest_partial_sum(const Call& call, double floor) {
  const std::optional<Product> product = product_of(call);
  if (!product) return 0;
  const auto widened = [&](Product::Factor factor) { return call.tensor(factor.name, factor.nth).as(kFp32); };
  const auto longest = [&](Product::Factor factor, double (*measure)(const Contraction&, const float*)) {
    const auto make = [&] { return Tensor::scalar(kFp64, measure(product->sizes, floats_of(widened(factor)))); };
    const bool is_constant = call.is_constant(factor.name, factor.nth);
    return (is_constant ? call.shared(str("longest of ", factor.name, factor.nth), make) : make()).at(0);
  };
  const Tensor bias = call.has("bias") ? widened({"bias"}) : Tensor();
  // Nearly every op ends here, at little cost.
  const double bound = longest(product->left, tuned::longest_row) * longest(product->right, tuned::longest_column);
  if (1.01 * bound + surveyed(bias).peak < floor) return 0;

  const Tensor left = widened(product->left);
  const Tensor right = widened(product->right);
  if (surveyed(left).non_finite + surveyed(right).non_finite + surveyed(bias).non_finite > 0) return 0;
  return tuned::largest_partial_sum(product->sizes, {floats_of(left), floats_of(right), floats_of(bias)}, floor);
}

}  // namespace milrun::ane
