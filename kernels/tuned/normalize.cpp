#include "kernels/tuned/normalize.h"

#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/normalize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/fold-inl.h"
#include "kernels/tuned/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

// A NaN that this drops comes back through the sum.
template <class T>
struct Peak : Extreme<T, true> {
  using V = Vector<T>;
  HWY_INLINE V step(V a, V b) const { return hn::Max(a, b); }
  HWY_INLINE V merge(V a, V b) const { return hn::Max(a, b); }
};

// Each step of a row waits for the one before, so a few rows take each step together and their waits overlap.
constexpr int64_t kMostRows = 8;

template <class T>
void softmax_rows(const T* x, T* y, int64_t rows, int64_t length) {
  using V = Vector<T>;
  const Tag<T> d;
  T peaks[kMostRows];
  double totals[kMostRows] = {};
  for (int64_t r = 0; r < rows; ++r) peaks[r] = fold_row(Peak<T>(), x + r * length, length);
  constexpr int64_t kMostSummedAtOnce = 64 * kLanes<T>;  // Keeps a long row's sum accurate.
  for (int64_t r = 0; r < rows; ++r) {
    const V peak = hn::Set(d, peaks[r]);
    const int64_t end = (r + 1) * length;
    for (int64_t first = r * length; first < end; first += kMostSummedAtOnce) {
      V sum = hn::Zero(d);
      for_each_vector<T>(
          first, std::min(first + kMostSummedAtOnce, end), [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
            const V power = extent.or_else(exp_of_bounded(hn::Sub(extent.load(d, x + i), peak)), hn::Zero(d));
            extent.store(power, y + i);
            sum = hn::Add(sum, power);
          });
      totals[r] += hn::ReduceSum(d, sum);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    const V scale = splat<V>(1 / totals[r]);
    for_each_vector<T>(r * length, (r + 1) * length, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      extent.store(hn::Mul(extent.load(d, y + i), scale), y + i);
    });
  }
}

template <class T>
void normalize_rows(const Normalization& how, int64_t first_row, const T* x, T* y, int64_t rows, int64_t length) {
  using V = Vector<T>;
  using enum Normalization::Statistics;
  const Tag<T> d;
  const auto of_channel = [&](const void* values, int64_t r, double fallback) {
    return how.channels > 0 && values != nullptr ? static_cast<const T*>(values)[(first_row + r) % how.channels]
                                                 : fallback;
  };
  const auto count = static_cast<double>(how.statistics == kOfRow ? length : 1);
  double centres[kMostRows];
  double scales[kMostRows];
  for (int64_t r = 0; r < rows; ++r)
    centres[r] =
        how.statistics == kOfRow ? fold_row(Sum(), x + r * length, length) / count : of_channel(how.mean, r, 0);
  for (int64_t r = 0; r < rows; ++r) {
    scales[r] = how.statistics == kGiven ? of_channel(how.variance, r, 0)
                                         : fold_row(SumOfSquaresAround{{}, centres[r]}, x + r * length, length);
  }
  for (int64_t r = 0; r < rows; ++r) scales[r] = 1 / std::sqrt(scales[r] / count + how.epsilon);

  const T* gamma = how.channels > 0 ? nullptr : static_cast<const T*>(how.gamma);
  const T* beta = how.channels > 0 ? nullptr : static_cast<const T*>(how.beta);
  for (int64_t r = 0; r < rows; ++r, x += length, y += length) {
    // The centre is subtracted in two parts, lest its own rounding swamp a row that is far from 0 and nearly flat.
    const V high = splat<V>(centres[r]);
    const V low = splat<V>(std::isfinite(centres[r]) ? centres[r] - static_cast<T>(centres[r]) : 0);
    const V scale = splat<V>(scales[r]);
    const V channel_gamma = splat<V>(of_channel(how.gamma, r, 1));
    const V channel_beta = splat<V>(of_channel(how.beta, r, 0));
    for_each_vector<T>(0, length, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      const V unit = hn::Mul(hn::Sub(hn::Sub(extent.load(d, x + i), high), low), scale);
      extent.store(hn::MulAdd(unit, gamma != nullptr ? extent.load(d, gamma + i) : channel_gamma,
                              beta != nullptr ? extent.load(d, beta + i) : channel_beta),
                   y + i);
    });
  }
}

template <class T>
void run_rows_as(const Normalization* how, int64_t begin, int64_t end, int64_t length, const T* x, T* y) {
  for (int64_t row = begin; row < end; row += kMostRows) {
    const int64_t rows = std::min(kMostRows, end - row);
    if (how == nullptr) {
      softmax_rows(x + row * length, y + row * length, rows, length);
    } else {
      normalize_rows(*how, row, x + row * length, y + row * length, rows, length);
    }
  }
}

}  // namespace

// Without a normalization it is softmax.
void run_rows(const Normalization* how, DType dtype, int64_t begin, int64_t end, int64_t length, const void* x,
              void* y) {
  if (dtype == kFp32) return run_rows_as(how, begin, end, length, static_cast<const float*>(x), static_cast<float*>(y));
  run_rows_as(how, begin, end, length, static_cast<const double*>(x), static_cast<double*>(y));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(run_rows);

void run_in_tiles(const Normalization* how, DType dtype, int64_t rows, int64_t length, const void* x, void* y,
                  const Epilogue& epilogue) {
  const int64_t tile_rows = grain_of(length, 2048);
  parallel_for(rows, grain_of(length, kElementsPerThread / 4), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += tile_rows) {
      const int64_t last = std::min(first + tile_rows, end);
      HWY_DYNAMIC_DISPATCH(run_rows)(how, dtype, first, last, length, x, y);
      epilogue.apply(y, byte_size(dtype, 1), first * length, (last - first) * length);
    }
  });
}

}  // namespace

void softmax(DType dtype, int64_t rows, int64_t length, const void* x, void* y, const Epilogue& epilogue) {
  run_in_tiles(nullptr, dtype, rows, length, x, y, epilogue);
}

void normalize(const Normalization& normalization, DType dtype, int64_t rows, int64_t length, const void* x, void* y,
               const Epilogue& epilogue) {
  run_in_tiles(&normalization, dtype, rows, length, x, y, epilogue);
}

}  // namespace milrun::tuned
#endif
