// Vector helpers that all Highway kernels share. Included once per SIMD target, hence the guard that toggles.
#if defined(MILRUN_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_VECTOR_INL_H
#undef MILRUN_VECTOR_INL_H
#else
#define MILRUN_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "kernels/tuned/inline_stages.h"

// Unrolls a loop of known length, so that an array of vectors lives in registers.
#define MILRUN_UNROLL _Pragma("GCC unroll 24")
#define MILRUN_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
// Every enabled target has a fixed width.
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

inline constexpr bool kIsAvx512 = HWY_TARGET == HWY_AVX3;

// Highway's emulation of them reads an infinity or NaN as a large number.
inline constexpr bool kHasFp16Conversions = (HWY_TARGET & (HWY_AVX3 | HWY_AVX2 | HWY_NEON_WITHOUT_AES)) != 0;

template <class V>
HWY_INLINE V splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

// How much of a vector a loop body works on. One body serves both, so a result cannot depend on its position.
struct Whole {
  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <class V>
  HWY_INLINE void store(V v, hn::TFromV<V>* to) const {
    hn::StoreU(v, hn::DFromV<V>(), to);
  }
  template <class V>
  HWY_INLINE V or_else(V v, V /*filler*/) const {
    return v;
  }
};
// Fewer lanes than `d` has. Without AVX-512 it goes by halves: AMD's older masked store takes several times as long.
template <class D>
HWY_INLINE void store_first(D d, hn::Vec<D> v, hn::TFromD<D>* to, size_t count) {
  if constexpr (kIsAvx512) {
    hn::StoreN(v, d, to, count);
  } else if constexpr (constexpr size_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, v);
    if (count >= kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, v);
    }
    store_first(half, rest, to + (count & kHalf), count % kHalf);
  }
}

// Its loads and stores are long, and inlining them would double the compile time.
struct Part {
  // The other lanes are zero.
  template <class D>
  HWY_NOINLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadN(d, from, count);
  }
  template <class V>
  HWY_NOINLINE void store(V v, hn::TFromV<V>* to) const {
    store_first(hn::DFromV<V>(), v, to, count);
  }
  // Puts `filler` in the other lanes.
  template <class V>
  HWY_INLINE V or_else(V v, V filler) const {
    return hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), count), v, filler);
  }
  size_t count;
};

// Calls `body(i, Whole())` for each full vector of T in [begin, end), then `body(i, Part())` for any rest.
template <class T, class Body>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kLanes<T> <= end; i += kLanes<T>) body(i, Whole());
  if (i < end) body(i, Part{static_cast<size_t>(end - i)});
}

// Highway's Min and Max leave a NaN's fate open. These keep one in `x`, as the x86 instructions do in this order.
template <class V>
HWY_INLINE V at_least(V x, V bound) {
  if constexpr (HWY_ARCH_X86) return hn::Max(bound, x);
  return hn::IfThenElse(hn::Gt(bound, x), bound, x);
}
template <class V>
HWY_INLINE V at_most(V x, V bound) {
  if constexpr (HWY_ARCH_X86) return hn::Min(bound, x);
  return hn::IfThenElse(hn::Lt(bound, x), bound, x);
}

// NaN if either is.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
  return hn::Max(a, b);
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
  return hn::Min(a, b);
}

// Loads narrower elements into the lanes of `d`.
template <class D, class From, class Extent = Whole>
HWY_INLINE hn::Vec<D> load_widened(D d, const From* from, Extent extent = {}) {
  if constexpr (hwy::IsSame<From, hn::TFromD<D>>()) {
    return extent.load(d, from);
  } else if constexpr (hwy::IsSame<From, hwy::float16_t>() && !kHasFp16Conversions) {
    const auto v = hn::PromoteTo(d, extent.load(hn::Rebind<From, D>(), from));
    const auto is_special = hn::Ge(hn::Abs(v), hn::Set(d, 65536));
    return hn::Or(v, hn::IfThenElseZero(is_special, hn::Set(d, kInfinity<float>)));
  } else {
    return hn::PromoteTo(d, extent.load(hn::Rebind<From, D>(), from));
  }
}

// The nearest fp16 value, ties to even, in the same type.
template <class V, class D = hn::DFromV<V>, class T = hn::TFromV<V>>
HWY_INLINE V round_to_fp16(V x) {
  if constexpr (sizeof(T) == 4 && kHasFp16Conversions) {
    return hn::PromoteTo(D(), hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), x));
  } else {
    // The sum's last place is fp16's at this magnitude, so the addition itself rounds.
    const V binade = hn::And(x, splat<V>(kInfinity<T>));
    const V shifter =
        hn::Mul(hn::Clamp(binade, splat<V>(0x1p-14), splat<V>(0x1p15)), splat<V>(sizeof(T) == 4 ? 0x1.8p13 : 0x1.8p42));
    const V magnitude = hn::Sub(hn::Add(hn::Abs(x), shifter), shifter);
    return hn::CopySign(hn::IfThenElse(hn::Gt(magnitude, splat<V>(65504)), splat<V>(kInfinity<T>), magnitude), x);
  }
}

// Gives the bits that the stages' row kernels would. `addend(i)` loads the operand that goes with `vectors[i]`.
template <class V, int kCount, class Addend>
HWY_INLINE void apply_inline(const InlineStages& stages, V (&vectors)[kCount], const Addend& addend)
  requires(hwy::IsFloat<hn::TFromV<V>>())
{
  if (stages.rounds) MILRUN_UNROLL for (V& v : vectors) v = round_to_fp16(v);
  if (stages.adds) MILRUN_UNROLL for (int i = 0; i < kCount; ++i) vectors[i] = hn::Add(vectors[i], addend(i));
  if (stages.rounds_sum) MILRUN_UNROLL for (V& v : vectors) v = round_to_fp16(v);
  if (stages.clips) {
    const V low = splat<V>(stages.low);
    const V high = splat<V>(stages.high);
    MILRUN_UNROLL for (V& v : vectors) v = at_most(at_least(v, low), high);
  }
}
// Nothing is fused into a kernel of integers.
template <class V, int kCount, class Addend>
HWY_INLINE void apply_inline(const InlineStages& /*none*/, V (& /*vectors*/)[kCount], const Addend& /*addend*/) {}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
