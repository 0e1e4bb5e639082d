#include "kernels/reference/product.h"

#include "kernels/reference/reduction.h"
#include "kernels/reference/views.h"

namespace milrun::ref {
namespace {

void multiply(const auto& left, const auto& right, Arithmetic arithmetic, auto result) {
  const auto bits = [](const auto& whole) { return whole.template cast<int64_t>().template cast<uint32_t>(); };
  if (arithmetic.wraps) {
    result = bits(left).lazyProduct(bits(right)).template cast<int32_t>().template cast<double>();
  } else {
    result.noalias() = left * right;
  }
}

}  // namespace

void matmul(const MatmulGeometry& geometry, Arithmetic arithmetic, In x, In y, const std::optional<In>& bias,
            Out result) {
  if (result.size() == 0) return;
  const auto& [batch, x_batch, y_batch, rows, depth, columns, transpose_x, transpose_y] = geometry;
  x = x.reshaped(x_batch.joined(transpose_x ? Shape{depth, rows} : Shape{rows, depth}));
  y = y.reshaped(y_batch.joined(transpose_y ? Shape{columns, depth} : Shape{depth, columns}));
  for_each_index(batch, [&](const Index& b) {
    const Matrix left = transpose_x ? Matrix(matrix(x, b).transpose()) : matrix(x, b);
    auto product = matrix(result.reshaped(batch.joined({rows, columns})), b);
    transpose_y ? multiply(left, matrix(y, b).transpose(), arithmetic, product)
                : multiply(left, matrix(y, b), arithmetic, product);
    if (bias) product.rowwise() += matrix(bias->reshaped({1, columns})).row(0);
  });
}

void contract_width_with_channels(Arithmetic arithmetic, In x, In y, Out result) {
  if (result.size() == 0) return;
  for_each_index(result.shape().with(-3, 1).with(-1, 1), [&](const Index& i) {
    const auto at_height = [&](const auto& stack) {
      const Shape flat = stack.shape().erased(-1 + stack.rank()).with(-1, stack.size(-2) * stack.size(-1));
      return matrix(stack.reshaped(flat), i.slice(0, i.rank() - 3))
          .middleCols(i[-2] % stack.size(-2) * stack.size(-1), stack.size(-1));
    };
    multiply(at_height(x), at_height(y), arithmetic, at_height(result));
  });
}

void attention(In query, In key, In value, const std::optional<AttentionMask>& mask, Out result) {
  if (result.size() == 0) return;
  for_each_index(query.shape().slice(0, query.rank() - 2), [&](const Index& b) {
    Matrix scores = matrix(query, b) * matrix(key, b).transpose() / std::sqrt(std::max<double>(query.size(-1), 1));
    if (mask) {
      const Shape& shape = mask->values.shape();
      const auto given = matrix(mask->values.reshaped(shape.rank() < 2 ? Shape{1, shape.count()} : shape), b);
      const Matrix terms =
          given.replicate(given.rows() == 1 ? scores.rows() : 1, given.cols() == 1 ? scores.cols() : 1);
      scores += mask->is_bool ? Matrix(terms.array().log()) : terms;
    }
    for (auto row : scores.rowwise()) softmax({row.data(), static_cast<size_t>(row.size())});
    matrix(result, b).noalias() = scores * matrix(value, b);
  });
}

}  // namespace milrun::ref
