#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "base/shape.h"
#include "kernels/tuned/inline_stages.h"

namespace milrun::tuned {

// Functions of x, with a and b as their `Coefficients`. A NaN gives a NaN.
enum class Unary : uint8_t {
  kAbs,
  kCeil,
  kFloor,
  kRound,  // Ties to even.
  kSquare,
  kCube,
  kSqrt,
  kRsqrt,    // 1 / sqrt(x + a)
  kInverse,  // 1 / (x + a)
  kExp,
  kLog,  // log(x + a)
  kSin,
  kCos,
  kTanh,
  kScaledTanh,  // a * tanh(b * x)
  kErf,
  kClip,         // min(max(x, a), b)
  kLinear,       // a * x + b
  kHardSigmoid,  // a * x + b, clipped to [0, 1]
  kLeakyRelu,    // a * x where x is negative
  kClampedRelu,  // The same, and at most b
  kThresholded,  // 0 where x is below a
  kElu,          // a * (exp(x) - 1) where x is negative
  kSoftsign,
  kSigmoid,
  kSwish,  // x * sigmoid(a * x)
  kSoftplus,
  kGelu,
  kGeluByTanh,
  kRoundToFp16,
};

// Integers wrap. A comparison gives int32 0 or 1; the logical ones take such values.
enum class Binary : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,  // NaN if either is, as is the minimum.
  kMinimum,
  kLeakyRelu,  // x * y where x is negative
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
};

struct Coefficients {
  double a = 0;
  double b = 0;
};

// One operand of a row: consecutive elements, or one element that stands for all.
struct Stream {
  const void* data = nullptr;
  bool repeats = false;
};

// Computes `count` elements. The result may be an operand that does not repeat.
using RowKernel = void (*)(const Stream* operands, void* result, int64_t count, const Coefficients& coefficients);

// Each is null for a dtype that it does not cover. The operand of a unary kernel must not repeat.
RowKernel unary_kernel(Unary function, DType dtype);
RowKernel binary_kernel(Binary function, DType dtype);
// Takes an int32 condition, the value where it is not 0, and the value where it is.
RowKernel select_kernel(DType dtype);

// One elementwise step on a result that is still in the cache.
struct Stage {
  RowKernel kernel = nullptr;
  Coefficients coefficients;
  // A binary step's other operand, as an index into `Epilogue::operands`. Without one, it is what the result holds.
  int operand = -1;
  // After so many elements the operand starts again, as a bias does in each row. 0 if it is as large as the result.
  int64_t period = 0;
  bool operand_is_first = false;
  // Its values go to the next stage and not into the result, which a later stage still needs, as in x * f(x).
  bool is_aside = false;
};

// What a kernel does to each finished part of its result: the rounding, and any ops that were fused into it.
struct Epilogue {
  static constexpr int kMostOperands = 6;

  // Works in place on the elements [first, first + count) of `result`.
  template <class T>
  void apply(T* result, int64_t first, int64_t count) const {
    if (!stages.empty()) apply(result, sizeof(T), first, count);
  }
  void apply(void* result, int64_t element_bytes, int64_t first, int64_t count) const;
  // As a pass of its own, on all threads.
  void apply_to_all(void* result, int64_t element_bytes, int64_t count) const;

  // What is left for a kernel that applies `leading` itself.
  Epilogue rest() const { return {stages.subspan(leading.count()), operands}; }

  std::span<const Stage> stages;
  std::array<const void*, kMostOperands> operands{};
  InlineStages leading;  // The first few of `stages`, or none.
};

InlineStages leading_stages(std::span<const Stage> stages, DType dtype);

// Runs a row kernel over up to three operands that broadcast to one shape.
class Elementwise {
 public:
  static constexpr int kMostOperands = 3;
  struct Operand {
    Shape shape;
    DType dtype;
  };

  Elementwise(RowKernel kernel, Coefficients coefficients, std::span<const Operand> operands, const Operand& result);

  void operator()(const void* const* operands, void* result, const Epilogue& epilogue) const;

 private:
  void run_rows(const void* const* operands, void* result, const Epilogue& epilogue, int64_t begin, int64_t end) const;
  void run_with_repeated_rows(const void* const* operands, void* result, const Epilogue& epilogue, int64_t begin,
                              int64_t end) const;
  void run_gathered(const void* const* operands, void* result, const Epilogue& epilogue, int64_t begin,
                    int64_t end) const;

  RowKernel kernel_;
  Coefficients coefficients_;
  int operand_count_;
  int64_t count_;
  int64_t result_bytes_;
  std::array<int64_t, kMostOperands> element_bytes_{};
  std::array<int64_t, kMostOperands> operand_counts_{};
  Shape sizes_;
  std::array<Shape, kMostOperands> strides_;
  bool repeats_short_rows_ = false;
};

}  // namespace milrun::tuned
