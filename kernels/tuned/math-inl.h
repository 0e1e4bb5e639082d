// Transcendental functions for fp32 and fp64, right for every input: NaN, infinities and denormals too. Their errors
// are bounded in tests/kernels/tuned/accuracy_test.cpp. Included once per SIMD target.
#if defined(MILRUN_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_MATH_INL_H
#undef MILRUN_MATH_INL_H
#else
#define MILRUN_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <numbers>

#include "kernels/tuned/polynomials.h"
#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {

template <class V>
inline constexpr bool kIsFp32 = sizeof(hn::TFromV<V>) == 4;
template <class V>
using PolynomialsOf = Polynomials<hn::TFromV<V>>;

template <class V, class T, size_t kTerms>
HWY_INLINE V polynomial(V x, const T (&coefficients)[kTerms]) {
  V sum = splat<V>(coefficients[0]);
  _Pragma("GCC unroll 32") for (size_t i = 1; i < kTerms; ++i) sum = hn::MulAdd(sum, x, splat<V>(coefficients[i]));
  return sum;
}

// The same as two chains of half the length, for where the latency of one would leave the processor idle.
template <class V, class T, size_t kTerms>
HWY_INLINE V polynomial_in_halves(V x, const T (&coefficients)[kTerms]) {
  const V square = hn::Mul(x, x);
  V sums[] = {splat<V>(coefficients[0]), splat<V>(coefficients[1])};
  _Pragma("GCC unroll 32") for (size_t i = 2; i < kTerms; ++i) {
    sums[i % 2] = hn::MulAdd(sums[i % 2], square, splat<V>(coefficients[i]));
  }
  return hn::MulAdd(sums[kTerms % 2], x, sums[1 - kTerms % 2]);
}

// exp(x) = (1 + fraction) * scale[0] * scale[1]. Two powers of two reach denormals and infinity, which one cannot.
template <class V>
struct ExpParts {
  V fraction;
  V scale[2];
  V exponent;  // Of the scales' product. AVX-512 applies it in one instruction.
};

// x must lie within the bounds that `exp` applies.
template <class V>
HWY_INLINE ExpParts<V> exp_parts(V x) {
  const hn::DFromV<V> d;
  constexpr int kMantissaBits = kIsFp32<V> ? 23 : 52;
  // Adding this leaves round(x / ln 2), plus twice the exponent's bias, in the low bits.
  const V shifter = splat<V>(kIsFp32<V> ? 0x1.8p23 + 2 * 127 : 0x1.8p52 + 2 * 1023);
  const V shifted = hn::MulAdd(x, splat<V>(std::numbers::log2e), shifter);
  const V n = hn::Sub(shifted, shifter);
  // ln 2 in two parts, the first so short that its product with n is exact.
  V r = hn::NegMulAdd(n, splat<V>(kIsFp32<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1), x);
  r = hn::NegMulAdd(n, splat<V>(kIsFp32<V> ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33), r);
  const auto exponents = hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), shifted);
  const auto half = hn::ShiftRight<1>(exponents);
  return {hn::MulAdd(polynomial(r, PolynomialsOf<V>::kExpRest), hn::Mul(r, r), r),
          {hn::BitCast(d, hn::ShiftLeft<kMantissaBits>(half)),
           hn::BitCast(d, hn::ShiftLeft<kMantissaBits>(hn::Sub(exponents, half)))},
          n};
}

// For x up to where exp overflows, or a little more.
template <class V>
HWY_INLINE V exp_of_bounded(V x) {
  const auto [fraction, scale, exponent] = exp_parts(at_least(x, splat<V>(kIsFp32<V> ? -105 : -746)));
  if constexpr (kIsAvx512) return hn::MulByFloorPow2(hn::Add(fraction, splat<V>(1)), exponent);
  return hn::Mul(hn::MulAdd(fraction, scale[0], scale[0]), scale[1]);
}

template <class V>
HWY_INLINE V exp(V x) {
  return exp_of_bounded(at_most(x, splat<V>(kIsFp32<V> ? 89 : 710)));
}

// exp(x) - 1 for x <= 0.
template <class V>
HWY_INLINE V expm1_of_negative(V x) {
  const auto [fraction, scale, exponent] = exp_parts(at_least(x, splat<V>(-40)));
  const V power = kIsAvx512 ? hn::MulByFloorPow2(splat<V>(1), exponent) : hn::Mul(scale[0], scale[1]);
  return hn::MulAdd(fraction, power, hn::Sub(power, splat<V>(1)));
}

// For normal, finite, positive numbers. At fp32 a polynomial is faster than the division in Highway's Log.
template <class V>
HWY_INLINE V log_of_normal(V x) {
  const hn::DFromV<V> d;
  if constexpr (kIsFp32<V> && HWY_NATIVE_FMA) {
    // x = 2^n * (1 + f), with 1 + f from 2/3 to 4/3.
    const hn::RebindToSigned<decltype(d)> integers;
    const auto bits = hn::BitCast(integers, x);
    const auto n = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(integers, splat<V>(2.0 / 3))));
    const V f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(n))), splat<V>(1));
    const V near = hn::MulAdd(polynomial_in_halves(f, PolynomialsOf<V>::kLogRest), hn::Mul(f, f), f);
    return hn::MulAdd(hn::ConvertTo(d, n), splat<V>(std::numbers::ln2), near);
  } else {
    return hn::Log(d, x);
  }
}

template <class V>
HWY_INLINE V log(V x) {
  using T = hn::TFromV<V>;
  const V least_normal = splat<V>(std::numeric_limits<T>::min());
  const auto is_below_infinity = hn::Lt(x, splat<V>(kInfinity<T>));
  if (HWY_LIKELY(hn::AllTrue(hn::DFromV<V>(), hn::And(hn::Ge(x, least_normal), is_below_infinity))))
    return log_of_normal(x);
  const auto is_tiny = hn::Lt(x, least_normal);
  const V scaled = log_of_normal(hn::IfThenElse(is_tiny, hn::Mul(x, splat<V>(0x1p64)), x));
  const V regular = hn::Sub(scaled, hn::IfThenElseZero(is_tiny, splat<V>(64 * std::numbers::ln2)));
  const V special = hn::IfThenElse(hn::Lt(x, splat<V>(0)), splat<V>(std::numeric_limits<T>::quiet_NaN()),
                                   hn::IfThenElse(hn::Eq(x, splat<V>(0)), splat<V>(-kInfinity<T>), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, splat<V>(0)), is_below_infinity), regular, special);
}

template <class V>
HWY_INLINE V rsqrt(V x) {
  if constexpr (kIsAvx512 && kIsFp32<V>) {
    // One Newton step doubles the estimate's 14 bits. It gives NaN at zero and infinity, where the estimate is exact.
    const V estimate = hn::ApproximateReciprocalSqrt(x);
    const V residual = hn::NegMulAdd(hn::Mul(x, estimate), estimate, splat<V>(1));
    return hn::IfThenElse(hn::IsNaN(residual), estimate,
                          hn::MulAdd(residual, hn::Mul(estimate, splat<V>(0.5)), estimate));
  } else {
    return hn::Div(splat<V>(1), hn::Sqrt(x));
  }
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V t = expm1_of_negative(hn::Mul(hn::Abs(x), splat<V>(-2)));
  return hn::CopySign(hn::Div(t, hn::Add(t, splat<V>(2))), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V small = exp_of_bounded(hn::Or(x, splat<V>(-0.0)));
  return hn::Div(hn::IfNegativeThenElse(x, small, splat<V>(1)), hn::Add(small, splat<V>(1)));
}

template <class V>
HWY_INLINE V softplus(V x) {
  return hn::Add(at_least(x, splat<V>(0)), hn::Log1p(hn::DFromV<V>(), exp_of_bounded(hn::Or(x, splat<V>(-0.0)))));
}

// P(Z > a) for a standard normal Z and a >= 0.
template <class V>
HWY_INLINE V normal_tail(V a) {
  a = at_most(a, splat<V>(kIsFp32<V> ? 15 : 40));
  const V reciprocal = hn::Div(splat<V>(1), hn::Add(a, splat<V>(4)));
  const V smooth =
      polynomial_in_halves(hn::NegMulAdd(reciprocal, splat<V>(8), splat<V>(1)), PolynomialsOf<V>::kNormalTail);
  return hn::Mul(hn::Mul(smooth, reciprocal), exp_of_bounded(hn::Mul(hn::Mul(a, splat<V>(-0.5)), a)));
}

// The same in fewer steps, at fp32 and with a fused multiply-add. It stops at `kNearTail`, where it has fallen to 1e-9.
inline constexpr double kNearTail = 6;
template <class V>
HWY_INLINE V near_normal_tail(V a) {
  if constexpr (kIsFp32<V> && HWY_NATIVE_FMA) {
    const hn::DFromV<V> d;
    a = at_most(a, splat<V>(kNearTail));
    const V slope = polynomial_in_halves(a, PolynomialsOf<V>::kLogOfNearTail);
    const V shifter = splat<V>(0x1.8p23 + 126);  // The low bits become the exponent of 2^(n - 1).
    const V shifted = hn::MulAdd(slope, a, shifter);
    const V r = hn::MulAdd(slope, a, hn::Sub(shifter, shifted));
    const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), shifted)));
    return hn::Mul(hn::MulAdd(polynomial_in_halves(r, PolynomialsOf<V>::kPowerOfTwoRest), r, splat<V>(1)), power);
  } else {
    return normal_tail(a);
  }
}

template <class V>
HWY_INLINE V erf(V x) {
  const V a = hn::Abs(x);
  const V near = hn::Mul(a, polynomial(hn::Mul(a, a), PolynomialsOf<V>::kErfNearZero));
  const V far = hn::NegMulAdd(near_normal_tail(hn::Mul(a, splat<V>(std::numbers::sqrt2))), splat<V>(2), splat<V>(1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(a, splat<V>(1)), near, far), x);
}

// Built on the tail, since 1 + erf cancels for negative x.
template <class V>
HWY_INLINE V gelu(V x) {
  V tail = near_normal_tail(hn::Abs(x));
  if (const auto is_far = hn::Lt(x, splat<V>(-kNearTail)); kIsFp32<V> && !hn::AllFalse(hn::DFromV<V>(), is_far))
    tail = hn::IfThenElse(is_far, normal_tail(hn::Abs(x)), tail);
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(splat<V>(1), tail)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
template <class V>
HWY_INLINE V gelu_by_tanh(V x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return hn::Mul(x, sigmoid(hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat<V>(0.044715 * kSlope), splat<V>(kSlope)))));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
