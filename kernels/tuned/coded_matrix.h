#pragma once

#include <optional>
#include <span>

#include "kernels/reference/quantization.h"

// Compressed weights, read in the form in which the model stores them.
namespace milrun::tuned {

// A row-major matrix of codes. An element is its code, or the entry that the code picks from its block's table; then,
// if there are scales, scale * (that - offset), rounded once. No size may be 0.
struct CodedMatrix {
  struct Block {
    int64_t rows = 1;
    int64_t depth = 1;
  };

  int64_t rows = 0;
  int64_t depth = 0;
  ref::StoredIn codes;
  std::optional<ref::StoredIn> tables;
  Block table_block;
  std::optional<ref::StoredIn> scales;  // One for each block, or one for all. So are the offsets.
  std::optional<ref::StoredIn> offsets;
  Block scale_block;
  bool rounds_to_fp16 = false;
  // Set it from `can_overflow`, and products need not look out for that.
  bool may_overflow = true;

  int64_t entries() const { return int64_t{1} << bit_width(codes.dtype); }
};

// Whether fp32 arithmetic gives each element exactly. All else here needs that.
bool is_decodable(const CodedMatrix& matrix);
// False if every scale is so small that no element can round to infinity.
bool can_overflow(const CodedMatrix& matrix);

// Writes the rows [first, last), `stride` elements apart.
void decode_rows(const CodedMatrix& matrix, int64_t first, int64_t last, float* y, int64_t stride);
// Writes them as the panels of a `Product` at fp32, whose columns they are.
void decode_panels(const CodedMatrix& matrix, int64_t first, int64_t last, float* panels);
// Writes all of it as fp16 or fp32, on all threads.
void decode(const CodedMatrix& matrix, void* y, DType dtype);

// Up to so many rows of x, decoding a weight again in registers costs less than making a panel of it.
inline constexpr int kFewRows = 8;

// y[r][n] = bias[n] + the sum over k of x[r][k] * matrix[n][k], for n in [first, last). The bias may be null. Each lane
// sums its share of the terms, so the last bits differ from those of a `Product`.
void multiply_few_rows(const CodedMatrix& matrix, int64_t first, int64_t last, std::span<const float* const> x,
                       const float* bias, std::span<float* const> y);

}  // namespace milrun::tuned
