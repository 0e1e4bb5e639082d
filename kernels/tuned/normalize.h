#pragma once

#include <cstdint>

#include "kernels/tuned/elementwise.h"

// These work on each row of floats [rows, length]. x may be y, and no size may be 0.
namespace milrun::tuned {

// About so many elements are finished at a time, while they are in the first-level cache.
inline constexpr int64_t kTileElements = 2048;

// A row that holds NaN or +inf, or nothing but -inf, gives NaN.
void softmax(DType dtype, int64_t rows, int64_t length, const void* x, void* y, const Epilogue& epilogue);

// y = (x - centre) / sqrt(spread + epsilon) * gamma + beta. Statistics are taken at fp64.
struct Normalization {
  enum class Statistics : uint8_t {
    kOfRow,         // The row's mean and variance.
    kSumOfSquares,  // 0, and the sum of the row's squares.
    kGiven,         // `mean` and `variance`, by channel.
  };

  Statistics statistics = Statistics::kOfRow;
  double epsilon = 0;
  // Row i belongs to channel i % channels. If this is 0, gamma and beta run along the row instead.
  int64_t channels = 0;
  const void* gamma = nullptr;  // Either may be null.
  const void* beta = nullptr;
  const void* mean = nullptr;
  const void* variance = nullptr;
};
void normalize(const Normalization& normalization, DType dtype, int64_t rows, int64_t length, const void* x, void* y,
               const Epilogue& epilogue);
// The same bits for given statistics, where each column is a channel.
void normalize_columns(const Normalization& normalization, DType dtype, int64_t rows, const void* x, void* y,
                       const Epilogue& epilogue);

}  // namespace milrun::tuned
