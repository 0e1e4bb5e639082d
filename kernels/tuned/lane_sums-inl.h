// Included once per SIMD target, hence the guard that toggles.
#if defined(MILRUN_LANE_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_LANE_SUMS_INL_H
#undef MILRUN_LANE_SUMS_INL_H
#else
#define MILRUN_LANE_SUMS_INL_H
#endif

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {

// Folds a vector down to 128 bits.
template <class V>
HWY_INLINE hn::Vec<hn::Full128<float>> add_halves(V v) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == 4) {
    return v;
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return add_halves(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// The sum of each one's lanes, for fewer shuffles than four reductions take.
HWY_INLINE hn::Vec<hn::Full128<float>> sums_of_four(const Vector<float>* v) {
  const Tag<float> d;
  const Tag<uint64_t> pairs;
  const auto ab = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(d, v[0], v[1]), hn::InterleaveUpper(d, v[0], v[1])));
  const auto cd = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(d, v[2], v[3]), hn::InterleaveUpper(d, v[2], v[3])));
  return add_halves(
      hn::Add(hn::BitCast(d, hn::InterleaveLower(pairs, ab, cd)), hn::BitCast(d, hn::InterleaveUpper(pairs, ab, cd))));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
