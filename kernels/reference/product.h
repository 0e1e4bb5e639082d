#pragma once

#include <optional>

#include "kernels/geometry.h"
#include "kernels/reference/array.h"
#include "kernels/reference/scalar.h"

namespace milrun::ref {

// The bias has one element per column.
void matmul(const MatmulGeometry& geometry, Arithmetic arithmetic, In x, In y, const std::optional<In>& bias,
            Out result);

// result[n, c, h, u] = sum over w of x[n, c, h, w] * y[n, w, h, u]. The axes n and h broadcast; n may be absent.
void contract_width_with_channels(Arithmetic arithmetic, In x, In y, Out result);

// What is added to the scores [batch..., queries, keys], to whose shape it broadcasts.
struct AttentionMask {
  In values;
  bool is_bool = false;  // Then true adds 0, and false -inf.
};
// softmax(query * key^T / sqrt(depth) + mask) * value. All three have the same batch axes.
void attention(In query, In key, In value, const std::optional<AttentionMask>& mask, Out result);

}  // namespace milrun::ref
