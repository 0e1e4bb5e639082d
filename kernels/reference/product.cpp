#include "kernels/reference/product.h"

#include <limits>
#include <vector>

#include "kernels/reference/reduction.h"

namespace milrun::ref {
namespace {

// Evenly spaced elements: a row or a column.
struct Line {
  const double* first;
  int64_t stride;
};

double inner_product(Line a, Line b, int64_t length, Arithmetic arithmetic = {}) {
  double total = 0;
  for (int64_t k = 0; k < length; ++k) {
    total = arithmetic.add(total, arithmetic.multiply(a.first[k * a.stride], b.first[k * b.stride]));
  }
  return total;
}

double mask_term(const AttentionMask& mask, const Index& index) {
  const double value = mask.values.broadcast_at(index);
  if (!mask.is_bool) return value;
  return value != 0 ? 0 : -std::numeric_limits<double>::infinity();
}

}  // namespace

void matmul(const MatmulGeometry& geometry, Arithmetic arithmetic, In x, In y, const std::optional<In>& bias,
            Out result) {
  if (result.size() == 0) return;
  const auto& [batch, x_batch, y_batch, rows, depth, columns, transpose_x, transpose_y] = geometry;
  const Shape x_strides = broadcast_strides(x_batch, batch);
  const Shape y_strides = broadcast_strides(y_batch, batch);
  double* next = result.begin();
  for_each_index(batch, [&](const Index& b) {
    const double* left = x.begin() + dot(b, x_strides) * rows * depth;
    const double* right = y.begin() + dot(b, y_strides) * depth * columns;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        const Line row = transpose_x ? Line{left + i, rows} : Line{left + i * depth, 1};
        const Line column = transpose_y ? Line{right + j * depth, 1} : Line{right + j, columns};
        *next++ = inner_product(row, column, depth, arithmetic) + (bias ? (*bias)[j] : 0);
      }
    }
  });
}

void contract_width_with_channels(Arithmetic arithmetic, In x, In y, Out result) {
  for_each_index(result.shape(), [&](const Index& index) {
    double total = 0;
    for (int64_t w = 0; w < x.size(-1); ++w) {
      const double term = arithmetic.multiply(x.broadcast_at(index.with(-1, w)), y.broadcast_at(index.with(-3, w)));
      total = arithmetic.add(total, term);
    }
    result[index] = total;
  });
}

void attention(In query, In key, In value, const std::optional<AttentionMask>& mask, Out result) {
  if (result.size() == 0) return;
  const int64_t depth = query.size(-1);
  const int64_t keys = key.size(-2);
  const int64_t width = value.size(-1);
  const double scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1)));
  std::vector<double> weights(keys);
  int64_t row = 0;
  for_each_index(query.shape().with(-1, 1), [&](const Index& index) {
    const int64_t first_key = row / query.size(-2) * keys;
    for (int64_t k = 0; k < keys; ++k) {
      const double score =
          inner_product({query.begin() + row * depth, 1}, {key.begin() + (first_key + k) * depth, 1}, depth);
      weights[k] = score * scale + (mask ? mask_term(*mask, index.with(-1, k)) : 0);
    }
    softmax(weights);
    for (int64_t j = 0; j < width; ++j) {
      result[row * width + j] =
          inner_product({weights.data(), 1}, {value.begin() + first_key * width + j, width}, keys);
    }
    ++row;
  });
}

}  // namespace milrun::ref
