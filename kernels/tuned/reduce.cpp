#include "kernels/tuned/reduce.h"

#include <cmath>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

// Widening is the slow step, so eight vectors, or four of AVX-512's, are first added in pairs at fp32.
HWY_INLINE double sum_floats(const float* x, int64_t length) {
  constexpr int64_t kStep = (kIsAvx512 ? 4 : 8) * kLanes<float>;
  const Tag<double> d;
  Vector<double> sum = hn::Zero(d);
  int64_t i = 0;
  for (; i + kStep <= length; i += kStep) {
    const auto pair = [&](int n) MILRUN_INLINE_LAMBDA {
      const float* first = x + i + 2 * n * kLanes<float>;
      return hn::Add(hn::LoadU(Tag<float>(), first), hn::LoadU(Tag<float>(), first + kLanes<float>));
    };
    Vector<float> all = hn::Add(pair(0), pair(1));
    if constexpr (!kIsAvx512) all = hn::Add(all, hn::Add(pair(2), pair(3)));
    sum = hn::Add(sum, hn::Add(hn::PromoteLowerTo(d, all), hn::PromoteUpperTo(d, all)));
  }
  return hn::ReduceSum(d, sum) + (i < length ? fold_row(Sum(), x + i, length - i) : 0);
}

// Looks for a NaN on the side, two vectors at a time, which keeps it out of the chain of comparisons.
template <class T, bool kLargest>
HWY_INLINE T find_extreme(Extreme<T, kLargest> fold, const T* x, int64_t length) {
  constexpr int64_t kStep = 4 * kLanes<T>;
  const Tag<T> d;
  const auto pick = [](Vector<T> a, Vector<T> b)
                        MILRUN_INLINE_LAMBDA { return kLargest ? hn::Max(a, b) : hn::Min(a, b); };
  if (length < kStep) return fold_row(fold, x, length);
  Vector<T> best = hn::LoadU(d, x);
  auto has_nan = hn::IsNaN(best);
  for (int64_t next = 0; next < length; next += kStep) {
    Vector<T> v[4];
    MILRUN_UNROLL for (int i = 0; i < 4; ++i) v[i] = hn::LoadU(d, x + std::min(next, length - kStep) + i * kLanes<T>);
    has_nan = hn::Or(has_nan, hn::Or(hn::IsEitherNaN(v[0], v[1]), hn::IsEitherNaN(v[2], v[3])));
    best = pick(best, pick(pick(v[0], v[1]), pick(v[2], v[3])));
  }
  return hn::AllFalse(d, has_nan) ? fold.total(best) : std::numeric_limits<T>::quiet_NaN();
}

template <class Fold, class T>
HWY_NOINLINE double fold_along(const T* x, int64_t length) {
  if constexpr (!std::is_base_of_v<Summing, Fold>) return find_extreme(Fold(), x, length);
  if constexpr (std::is_same_v<Fold, Sum> && std::is_same_v<T, float>) {
    // An infinity may be only a pair's, or one of each sign.
    if (const double sum = sum_floats(x, length); std::isfinite(sum)) return sum;
  }
  return fold_row(Fold(), x, length);
}

// Folds `count` neighbouring columns, whose rows are `stride` apart.
template <class Fold, class T>
HWY_NOINLINE void fold_down(const T* x, int64_t length, int64_t stride, int64_t count, typename Fold::Lane* totals) {
  using Lane = typename Fold::Lane;
  constexpr int64_t kRows = 8;  // Taken between one load and one store of the totals.
  const Tag<Lane> d;
  for (int64_t top = 0; top < length; top += kRows) {
    const int64_t bottom = std::min(top + kRows, length);
    for_each_vector<Lane>(0, count, [=](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      Vector<Lane> total = top == 0 ? hn::Set(d, Fold::kStart) : hn::LoadU(d, totals + i);
      for (int64_t row = top; row < bottom; ++row)
        total = Fold().step(total, load_widened(d, x + row * stride + i, extent));
      hn::StoreU(total, d, totals + i);
    });
  }
}

// `Join` folds partial results.
template <class Fold, class Join, class T>
void reduce_by(Reduction reduction, const ReductionSizes& sizes, const T* x, T* y) {
  using Lane = typename Fold::Lane;
  const int64_t outer = sizes.outer;
  const int64_t length = sizes.length;
  const int64_t inner = sizes.inner;
  const auto finish = [&](double total) {
    if (reduction == Reduction::kMean) return static_cast<T>(total / static_cast<double>(length));
    return static_cast<T>(reduction == Reduction::kEuclideanNorm ? std::sqrt(total) : total);
  };
  if (inner > 1) {
    constexpr int64_t kColumns = 1024;
    const int64_t strips = ceil_div(inner, kColumns);
    return parallel_for(outer * strips, grain_of(length * std::min(inner, kColumns)),
                        [&](int64_t begin, int64_t end) HWY_ATTR {
                          Lane totals[kColumns];
                          for (int64_t strip = begin; strip < end; ++strip) {
                            const int64_t column = strip % strips * kColumns;
                            const int64_t count = std::min(kColumns, inner - column);
                            fold_down<Fold>(x + strip / strips * length * inner + column, length, inner, count, totals);
                            T* results = y + strip / strips * inner + column;
                            for_each_vector<Lane>(0, count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
                              Vector<Lane> total = hn::LoadU(Tag<Lane>(), totals + i);
                              if (reduction == Reduction::kMean) total = hn::Div(total, splat<Vector<Lane>>(length));
                              if (reduction == Reduction::kEuclideanNorm) total = hn::Sqrt(total);
                              if constexpr (std::is_same_v<T, Lane>) {
                                extent.store(total, results + i);
                              } else {
                                extent.store(hn::DemoteTo(hn::Rebind<T, Tag<Lane>>(), total), results + i);
                              }
                            });
                          }
                        });
  }
  // A long row is cut at fixed places, so that its sum does not depend on the number of threads.
  const int64_t pieces = ceil_div(length, kElementsPerThread);
  const auto fold_in_pieces = [&](const T* row) {
    const Scratch partial(pieces * sizeof(Lane));
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i * kElementsPerThread;
        partial.data<Lane>()[i] = fold_along<Fold>(row + first, std::min(kElementsPerThread, length - first));
      }
    });
    return fold_along<Join>(partial.data<Lane>(), pieces);
  };
  parallel_for_outer(outer, grain_of(length), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      y[i] = finish(pieces == 1 ? fold_along<Fold>(x + i * length, length) : fold_in_pieces(x + i * length));
    }
  });
}

template <class T>
void reduce_as(Reduction reduction, const ReductionSizes& sizes, const T* x, T* y) {
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kMean:
      return reduce_by<Sum, Sum>(reduction, sizes, x, y);
    case Reduction::kSumOfMagnitudes:
      return reduce_by<SumOfMagnitudes, Sum>(reduction, sizes, x, y);
    case Reduction::kSumOfSquares:
    case Reduction::kEuclideanNorm:
      return reduce_by<SumOfSquares, Sum>(reduction, sizes, x, y);
    case Reduction::kMaximum:
      return reduce_by<Extreme<T, true>, Extreme<T, true>>(reduction, sizes, x, y);
    case Reduction::kMinimum:
      return reduce_by<Extreme<T, false>, Extreme<T, false>>(reduction, sizes, x, y);
  }
}

}  // namespace

void reduce_floats(Reduction reduction, DType dtype, const ReductionSizes& sizes, const void* x, void* y) {
  if (dtype == kFp32) return reduce_as(reduction, sizes, static_cast<const float*>(x), static_cast<float*>(y));
  reduce_as(reduction, sizes, static_cast<const double*>(x), static_cast<double*>(y));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(reduce_floats);

void reduce(Reduction reduction, DType dtype, const ReductionSizes& sizes, const void* x, void* y) {
  HWY_DYNAMIC_DISPATCH(reduce_floats)(reduction, dtype, sizes, x, y);
}

}  // namespace milrun::tuned
#endif
