#include "kernels/tuned/normalize.h"

#include "kernels/tuned/scratch.h"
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

// Each step of a row waits for the one before, so a few rows take each step together and their waits overlap.
constexpr int64_t kMostRows = 8;

// Stores `value(i, extent)` for each vector of a row, which may read y. Where there is a whole vector, the rest is one
// that overlaps the last, and `fresh` masks the lanes that are new: a partial vector costs as much as several whole
// ones.
template <class T, class Value>
HWY_INLINE void fill_row(T* y, int64_t length, const Value& value) {
  const Tag<T> d;
  const int64_t rest = length % kLanes<T>;
  if (length < kLanes<T>) {
    const Part part{static_cast<size_t>(length)};
    return part.store(value(0, part, hn::FirstN(d, length)), y);
  }
  const int64_t last = length - kLanes<T>;
  const Vector<T> tail = rest > 0 ? value(last, Whole(), hn::Not(hn::FirstN(d, kLanes<T> - rest))) : hn::Zero(d);
  for (int64_t i = 0; i <= last; i += kLanes<T>) hn::StoreU(value(i, Whole(), nullptr), d, y + i);
  if (rest > 0) hn::StoreU(tail, d, y + last);
}

// A NaN that this drops comes back through the sum.
template <class T>
HWY_INLINE T peak_of(const T* x, int64_t length) {
  const Tag<T> d;
  if (length < kLanes<T>) return *std::max_element(x, x + length);
  Vector<T> peaks[] = {hn::LoadU(d, x), hn::LoadU(d, x + length - kLanes<T>)};
  int64_t i = kLanes<T>;
  for (; i + 2 * kLanes<T> <= length; i += 2 * kLanes<T>) {
    MILRUN_UNROLL for (int n = 0; n < 2; ++n) peaks[n] = hn::Max(peaks[n], hn::LoadU(d, x + i + n * kLanes<T>));
  }
  if (i + kLanes<T> < length) peaks[0] = hn::Max(peaks[0], hn::LoadU(d, x + i));
  return hn::ReduceMax(d, hn::Max(peaks[0], peaks[1]));
}

template <class T>
void softmax_rows(const T* x, T* y, int64_t rows, int64_t length) {
  using V = Vector<T>;
  const Tag<T> d;
  T peaks[kMostRows];
  double totals[kMostRows] = {};
  for (int64_t r = 0; r < rows; ++r) peaks[r] = peak_of(x + r * length, length);
  constexpr int64_t kMostSummedAtOnce = 64 * kLanes<T>;  // Keeps a long row's sum accurate.
  for (int64_t r = 0; r < rows; ++r) {
    const V peak = hn::Set(d, peaks[r]);
    const int64_t end = (r + 1) * length;
    for (int64_t first = r * length; first < end; first += kMostSummedAtOnce) {
      V sum = hn::Zero(d);
      fill_row(y + first, std::min(kMostSummedAtOnce, end - first),
               [&](int64_t i, auto extent, auto fresh) MILRUN_INLINE_LAMBDA {
                 const V power = exp_of_bounded(hn::Sub(extent.load(d, x + first + i), peak));
                 if constexpr (std::is_null_pointer_v<decltype(fresh)>) {
                   sum = hn::Add(sum, power);
                 } else {
                   sum = hn::IfThenElseZero(fresh, power);
                 }
                 return power;
               });
      totals[r] += hn::ReduceSum(d, sum);
    }
  }
  for (int64_t r = 0; r < rows; ++r, y += length) {
    const V scale = splat<V>(1 / totals[r]);
    fill_row(y, length,
             [&](int64_t i, auto extent, auto) MILRUN_INLINE_LAMBDA { return hn::Mul(extent.load(d, y + i), scale); });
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
    fill_row(y, length, [&](int64_t i, auto extent, auto) MILRUN_INLINE_LAMBDA {
      const V unit = hn::Mul(hn::Sub(hn::Sub(extent.load(d, x + i), high), low), scale);
      return hn::MulAdd(unit, gamma != nullptr ? extent.load(d, gamma + i) : channel_gamma,
                        beta != nullptr ? extent.load(d, beta + i) : channel_beta);
    });
  }
}

template <class T>
void normalize_columns_as(const Normalization& how, int64_t begin, int64_t end, const T* x, T* y,
                          const Epilogue& epilogue) {
  const Tag<T> d;
  const int64_t length = how.channels;
  const auto* means = static_cast<const T*>(how.mean);
  const Scratch room(3 * length * sizeof(T));
  T* scales = room.data<T>();
  T* gammas = scales + length;
  T* betas = gammas + length;
  for (int64_t i = 0; i < length; ++i) {
    scales[i] = static_cast<T>(1 / std::sqrt(static_cast<const T*>(how.variance)[i] + how.epsilon));
    gammas[i] = how.gamma != nullptr ? static_cast<const T*>(how.gamma)[i] : 1;
    betas[i] = how.beta != nullptr ? static_cast<const T*>(how.beta)[i] : 0;
  }
  for (const int64_t step = grain_of(length, kTileElements); begin < end; begin += step) {
    const int64_t rows = std::min(step, end - begin);
    for (int64_t first = begin * length; first < (begin + rows) * length; first += length) {
      fill_row(y + first, length, [&](int64_t i, auto extent, auto) MILRUN_INLINE_LAMBDA {
        const Vector<T> centred = hn::Sub(extent.load(d, x + first + i), extent.load(d, means + i));
        return hn::MulAdd(hn::Mul(centred, extent.load(d, scales + i)), extent.load(d, gammas + i),
                          extent.load(d, betas + i));
      });
    }
    epilogue.apply(y, begin * length, rows * length);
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

void run_columns(const Normalization& how, DType dtype, int64_t begin, int64_t end, const void* x, void* y,
                 const Epilogue& epilogue) {
  if (dtype == kFp32)
    return normalize_columns_as(how, begin, end, static_cast<const float*>(x), static_cast<float*>(y), epilogue);
  normalize_columns_as(how, begin, end, static_cast<const double*>(x), static_cast<double*>(y), epilogue);
}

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
HWY_EXPORT(run_columns);

void run_in_tiles(const Normalization* how, DType dtype, int64_t rows, int64_t length, const void* x, void* y,
                  const Epilogue& epilogue) {
  const int64_t tile_rows = grain_of(length, kTileElements);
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

void normalize_columns(const Normalization& normalization, DType dtype, int64_t rows, const void* x, void* y,
                       const Epilogue& epilogue) {
  parallel_for(rows, grain_of(normalization.channels), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(run_columns)(normalization, dtype, begin, end, x, y, epilogue);
  });
}

void normalize(const Normalization& normalization, DType dtype, int64_t rows, int64_t length, const void* x, void* y,
               const Epilogue& epilogue) {
  run_in_tiles(&normalization, dtype, rows, length, x, y, epilogue);
}

}  // namespace milrun::tuned
#endif
