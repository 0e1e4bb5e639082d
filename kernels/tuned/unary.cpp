#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/unary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

// Highway's argument reduction loses digits far from 0 and near a root. Such lanes go to the C library.
template <bool kSine, class V>
HWY_INLINE V sine_or_cosine(V x) {
  const hn::DFromV<V> d;
  const V y = kSine ? hn::Sin(d, x) : hn::Cos(d, x);
  const auto is_good =
      hn::And(hn::Lt(hn::Abs(x), splat<V>(1000)), hn::Ge(hn::Abs(y), hn::Mul(hn::Abs(x), splat<V>(0x1p-14))));
  if (hn::AllTrue(d, is_good)) return y;
  hn::TFromV<V> lanes[hn::MaxLanes(d)];
  hn::StoreU(x, d, lanes);
  for (auto& lane : lanes) lane = kSine ? std::sin(double{lane}) : std::cos(double{lane});
  return hn::IfThenElse(is_good, y, hn::LoadU(d, lanes));
}

template <Unary kFunction, class V>
HWY_INLINE V evaluate(V x, V a, V b) {
  using enum Unary;
  const V zero = splat<V>(0);
  const V one = splat<V>(1);
  if constexpr (kFunction == kAbs) return hn::Abs(x);
  if constexpr (kFunction == kCeil) return hn::CopySign(hn::Ceil(x), x);
  if constexpr (kFunction == kFloor) return hn::CopySign(hn::Floor(x), x);
  if constexpr (kFunction == kRound) return hn::Round(x);
  if constexpr (kFunction == kSquare) return hn::Mul(x, x);
  if constexpr (kFunction == kCube) return hn::Mul(hn::Mul(x, x), x);
  if constexpr (kFunction == kSqrt) return hn::Sqrt(x);
  if constexpr (kFunction == kRsqrt) return rsqrt(hn::Add(x, a));
  if constexpr (kFunction == kInverse) return hn::Div(one, hn::Add(x, a));
  if constexpr (kFunction == kExp) return exp(x);
  if constexpr (kFunction == kLog) return log(hn::Add(x, a));
  if constexpr (kFunction == kSin || kFunction == kCos) return sine_or_cosine<kFunction == kSin>(x);
  if constexpr (kFunction == kTanh) return tanh(x);
  if constexpr (kFunction == kScaledTanh) return hn::Mul(a, tanh(hn::Mul(b, x)));
  if constexpr (kFunction == kErf) return erf(x);
  if constexpr (kFunction == kClip) return at_most(at_least(x, a), b);
  if constexpr (kFunction == kLinear) return hn::MulAdd(a, x, b);
  if constexpr (kFunction == kHardSigmoid) return at_most(at_least(hn::MulAdd(a, x, b), zero), one);
  if constexpr (kFunction == kLeakyRelu) return hn::IfThenElse(hn::Lt(x, zero), hn::Mul(a, x), x);
  if constexpr (kFunction == kClampedRelu) return at_most(evaluate<kLeakyRelu>(x, a, b), b);
  if constexpr (kFunction == kThresholded) return hn::IfThenZeroElse(hn::Lt(x, a), x);
  if constexpr (kFunction == kSoftsign) return hn::Div(x, hn::Add(one, hn::Abs(x)));
  if constexpr (kFunction == kElu) return hn::IfThenElse(hn::Lt(x, zero), hn::Mul(a, expm1_of_negative(x)), x);
  if constexpr (kFunction == kSigmoid) return sigmoid(x);
  if constexpr (kFunction == kSwish) return hn::Mul(x, sigmoid(hn::Mul(a, x)));
  if constexpr (kFunction == kSoftplus) return softplus(x);
  if constexpr (kFunction == kGelu) return gelu(x);
  if constexpr (kFunction == kGeluByTanh) return gelu_by_tanh(x);
  if constexpr (kFunction == kRoundToFp16) return round_to_fp16(x);
}

// The rest of a row takes a second turn through the same loop, padded to a vector. So each formula is compiled once.
template <class T, Unary kFunction>
HWY_NOINLINE void map(const Stream* operands, void* result, int64_t count, const Coefficients& coefficients) {
  const Tag<T> d;
  const auto a = splat<Vector<T>>(coefficients.a);
  const auto b = splat<Vector<T>>(coefficients.b);
  const T* x = static_cast<const T*>(operands[0].data);
  T* y = static_cast<T*>(result);
  const int64_t whole = count - count % kLanes<T>;
  for (int64_t i = 0; i < whole; i += kLanes<T>) hn::StoreU(evaluate<kFunction>(hn::LoadU(d, x + i), a, b), d, y + i);
  if (whole == count) return;
  T padded[kLanes<T>] = {};
  std::copy(x + whole, x + count, padded);
  const Stream rest{padded};
  map<T, kFunction>(&rest, padded, kLanes<T>, coefficients);
  std::copy_n(padded, count - whole, y + whole);
}

template <class T, size_t... kFunctions>
RowKernel kernel_among(Unary function, std::index_sequence<kFunctions...> /*all*/) {
  static constexpr RowKernel kKernels[] = {map<T, static_cast<Unary>(kFunctions)>...};
  return kKernels[static_cast<size_t>(function)];
}

}  // namespace

RowKernel find_unary_kernel(Unary function, DType dtype) {
  constexpr auto kAll = std::make_index_sequence<static_cast<size_t>(Unary::kRoundToFp16) + 1>();
  if (dtype == kFp32) return kernel_among<float>(function, kAll);
  return dtype == kFp64 ? kernel_among<double>(function, kAll) : nullptr;
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_unary_kernel);

RowKernel unary_kernel(Unary function, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_unary_kernel)(function, dtype); }

}  // namespace milrun::tuned
#endif
