// Sums and extremes of a row. Included once per SIMD target.
#if defined(MILRUN_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_FOLD_INL_H
#undef MILRUN_FOLD_INL_H
#else
#define MILRUN_FOLD_INL_H
#endif

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {

// A fold has the type `Lane` in which it accumulates, a `kStart`, `step` to take elements in, `merge` to join two
// partial results, and `total` to join the lanes.
struct Summing {
  using Lane = double;
  using V = Vector<double>;
  static constexpr double kStart = 0;

  HWY_INLINE V merge(V a, V b) const { return hn::Add(a, b); }
  HWY_INLINE double total(V v) const { return hn::ReduceSum(Tag<double>(), v); }
};
struct Sum : Summing {
  HWY_INLINE V step(V sum, V x) const { return hn::Add(sum, x); }
};
struct SumOfMagnitudes : Summing {
  HWY_INLINE V step(V sum, V x) const { return hn::Add(sum, hn::Abs(x)); }
};
struct SumOfSquares : Summing {
  HWY_INLINE V step(V sum, V x) const { return hn::MulAdd(x, x, sum); }
};
struct SumOfSquaresAround : Summing {
  HWY_INLINE V step(V sum, V x) const { return SumOfSquares().step(sum, hn::Sub(x, splat<V>(centre))); }
  double centre;
};

template <class T, bool kLargest>
struct Extreme {
  using Lane = T;
  using V = Vector<T>;
  static constexpr T kStart = kLargest ? -kInfinity<T> : kInfinity<T>;

  HWY_INLINE V step(V a, V b) const { return kLargest ? maximum(a, b) : minimum(a, b); }
  HWY_INLINE V merge(V a, V b) const { return step(a, b); }
  HWY_INLINE T total(V v) const {
    if (!hn::AllFalse(Tag<T>(), hn::IsNaN(v))) return std::numeric_limits<T>::quiet_NaN();
    return kLargest ? hn::ReduceMax(Tag<T>(), v) : hn::ReduceMin(Tag<T>(), v);
  }
};

template <class Fold, class T>
HWY_INLINE typename Fold::Lane fold_row(const Fold& fold, const T* x, int64_t count) {
  using Lane = typename Fold::Lane;
  constexpr int kChains = 4;  // Enough to hide the latency of a step.
  const Tag<Lane> d;
  Vector<Lane> partial[kChains];
  MILRUN_UNROLL for (auto& chain : partial) chain = hn::Set(d, Fold::kStart);
  int64_t i = 0;
  for (; i + kChains * kLanes<Lane> <= count; i += kChains * kLanes<Lane>) {
    MILRUN_UNROLL for (int c = 0; c < kChains; ++c) {
      partial[c] = fold.step(partial[c], load_widened(d, x + i + c * kLanes<Lane>));
    }
  }
  Vector<Lane> all = fold.merge(fold.merge(partial[0], partial[1]), fold.merge(partial[2], partial[3]));
  for_each_vector<Lane>(i, count, [&](int64_t at, auto extent) MILRUN_INLINE_LAMBDA {
    all = extent.or_else(fold.step(all, load_widened(d, x + at, extent)), all);
  });
  return fold.total(all);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
