#include "kernels/tuned/product.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "runtime/ir/tensor.h"
#include "tests/kernels/tuned/every_target.h"

namespace milrun::testing {
namespace {

// Small enough that every sum is exact, in any order.
Tensor small_integers(const Shape& shape, Random& random) {
  Tensor tensor(kFp32, shape);
  for (float& value : tensor.mutable_values<float>()) value = static_cast<float>(random.integer(-4, 4));
  return tensor;
}

std::vector<float> plain_product(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const int64_t depth = x.shape()[1];
  std::vector<float> y;
  for (int64_t row = 0; row < x.shape()[0]; ++row) {
    const auto factors = x.values<float>().subspan(row * depth, depth);
    const float* weights = weight.values<float>().data();
    for (float sum : bias.values<float>()) {
      for (const float factor : factors) sum += factor * *weights++;
      y.push_back(sum);
    }
  }
  return y;
}

// The sizes reach each shape of tile, several slabs and blocks, and enough rows that fp16 weights are widened first.
TEST(Product, IsExactInEveryShapeOfTileWithEitherWeightOnEveryTarget) {
  Random random(1);
  for (const Shape& sizes : {Shape{1, 70, 150}, Shape{2, 9, 70}, Shape{4, 33, 100}, Shape{7, 20, 56},
                             Shape{23, 1100, 72}, Shape{25, 1100, 200}, Shape{200, 24, 130}}) {
    SCOPED_TRACE(str("rows, depth and columns ", sizes));
    const Tensor x = small_integers({sizes[0], sizes[1]}, random);
    const Tensor weight = small_integers({sizes[2], sizes[1]}, random);
    const Tensor bias = small_integers({sizes[2]}, random);
    const std::vector<float> expected = plain_product(x, weight, bias);
    on_every_target([&] {
      for (const Tensor& stored : {weight, weight.as(kFp16)}) {
        const tuned::Product product =
            tuned::matrix_product(kFp32, sizes[0], sizes[1], sizes[2], stored.dtype(), /*transposed=*/true);
        std::vector<float> packed(product.packed_bytes() / sizeof(float));
        product.pack(stored.data(), packed.data());
        for (const tuned::Weights& weights : {tuned::Weights{stored.data()}, tuned::Weights{packed.data(), true}}) {
          std::vector<float> y(expected.size());
          product({x.data(), weights, bias.data(), y.data()});
          EXPECT_EQ(y, expected) << stored.dtype() << (weights.is_packed ? ", packed" : "");
        }
      }
    });
  }
}

}  // namespace
}  // namespace milrun::testing
