#pragma once

#include <cstdint>

// The two products of attention for one query. Each key and value is used once, so they are read where they lie.
namespace milrun::tuned {

// scores[i] = scale * the sum over k of query[k] * keys[i, k]. The memory from `upcoming` on is fetched meanwhile.
void score_keys(const float* query, const float* keys, int64_t count, int64_t depth, float scale, float* scores,
                const void* upcoming);

// y[k] = the sum over i of weights[i] * values[i, k]
void blend_values(const float* weights, const float* values, int64_t count, int64_t width, float* y);

}  // namespace milrun::tuned
