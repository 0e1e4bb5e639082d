#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/binary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

// Reads a stream. One that repeats is read from four filled vectors, so that one loop serves every kind of operand.
template <class T>
class Reader {
 public:
  HWY_INLINE Reader(const Stream& stream, T* spare) : data_(static_cast<const T*>(stream.data)) {
    if (!stream.repeats) return;
    MILRUN_UNROLL for (int i = 0; i < 4; ++i) hn::StoreU(hn::Set(Tag<T>(), *data_), Tag<T>(), spare + i * kLanes<T>);
    data_ = spare;
    position_mask_ = 0;
  }
  HWY_INLINE const T* at(int64_t position) const { return data_ + (position & position_mask_); }

 private:
  const T* data_;
  int64_t position_mask_ = -1;
};

// 1 or 0 in int32 lanes.
template <class D>
HWY_INLINE auto truth_values(D d, hn::Mask<D> mask) {
  const hn::RebindToUnsigned<D> bits;
  const auto ones = hn::And(hn::BitCast(bits, hn::VecFromMask(d, mask)), hn::Set(bits, 1));
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return hn::BitCast(hn::Rebind<int32_t, D>(), ones);
  } else {
    return hn::BitCast(hn::Rebind<int32_t, D>(), hn::TruncateTo(hn::Rebind<uint32_t, D>(), ones));
  }
}

template <Binary kFunction, class V>
HWY_INLINE auto evaluate(V x, V y) {
  using enum Binary;
  const hn::DFromV<V> d;
  if constexpr (kFunction == kAdd) return hn::Add(x, y);
  if constexpr (kFunction == kSubtract) return hn::Sub(x, y);
  if constexpr (kFunction == kMultiply) return hn::Mul(x, y);
  if constexpr (kFunction == kDivide) return hn::Div(x, y);
  if constexpr (kFunction == kMaximum) return maximum(x, y);
  if constexpr (kFunction == kMinimum) return minimum(x, y);
  if constexpr (kFunction == kLeakyRelu) return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, y), x);
  if constexpr (kFunction == kEqual) return truth_values(d, hn::Eq(x, y));
  if constexpr (kFunction == kNotEqual) return truth_values(d, hn::Not(hn::Eq(x, y)));
  if constexpr (kFunction == kLess) return truth_values(d, hn::Lt(x, y));
  if constexpr (kFunction == kLessOrEqual) return truth_values(d, hn::Le(x, y));
  if constexpr (kFunction == kGreater) return truth_values(d, hn::Gt(x, y));
  if constexpr (kFunction == kGreaterOrEqual) return truth_values(d, hn::Ge(x, y));
}

template <class T, Binary kFunction>
void combine(const Stream* operands, void* result, int64_t count, const Coefficients& /*none*/) {
  T spare[2][4 * kLanes<T>];
  const Reader<T> x(operands[0], spare[0]);
  const Reader<T> y(operands[1], spare[1]);
  using Result = hn::TFromV<decltype(evaluate<kFunction>(Vector<T>(), Vector<T>()))>;
  int64_t first = 0;
  if constexpr (sizeof(T) == 4) {
    for (; first + 4 * kLanes<T> <= count; first += 4 * kLanes<T>) {
      MILRUN_UNROLL for (int64_t i = 0; i < 4 * kLanes<T>; i += kLanes<T>) {
        const auto z = evaluate<kFunction>(hn::LoadU(Tag<T>(), x.at(first) + i), hn::LoadU(Tag<T>(), y.at(first) + i));
        Whole().store(z, static_cast<Result*>(result) + first + i);
      }
    }
  }
  for_each_vector<T>(first, count, [=](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    auto z = evaluate<kFunction>(extent.load(Tag<T>(), x.at(i)), extent.load(Tag<T>(), y.at(i)));
    extent.store(z, static_cast<Result*>(result) + i);
  });
}

template <class T>
void select(const Stream* operands, void* result, int64_t count, const Coefficients& /*none*/) {
  int32_t spare_conditions[4 * kLanes<int32_t>];
  T spare[2][4 * kLanes<T>];
  const Reader<int32_t> condition(operands[0], spare_conditions);
  const Reader<T> x(operands[1], spare[0]);
  const Reader<T> y(operands[2], spare[1]);
  const Tag<T> d;
  const hn::RebindToSigned<Tag<T>> integers;
  for_each_vector<T>(0, count, [=](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const auto is_false =
        hn::RebindMask(d, hn::Eq(load_widened(integers, condition.at(i), extent), hn::Zero(integers)));
    extent.store(hn::IfThenElse(is_false, extent.load(d, y.at(i)), extent.load(d, x.at(i))),
                 static_cast<T*>(result) + i);
  });
}

template <class T, Binary kFunction>
constexpr RowKernel kernel_if_covered() {
  if constexpr (hwy::IsFloat<T>() || (kFunction != Binary::kDivide && kFunction != Binary::kLeakyRelu)) {
    return combine<T, kFunction>;
  }
  return nullptr;
}

template <class T, size_t... kFunctions>
RowKernel kernel_among(Binary function, std::index_sequence<kFunctions...> /*all*/) {
  static constexpr RowKernel kKernels[] = {kernel_if_covered<T, static_cast<Binary>(kFunctions)>()...};
  return kKernels[static_cast<size_t>(function)];
}

}  // namespace

RowKernel find_binary_kernel(Binary function, DType dtype) {
  constexpr auto kAll = std::make_index_sequence<static_cast<size_t>(Binary::kGreaterOrEqual) + 1>();
  if (dtype == kFp32) return kernel_among<float>(function, kAll);
  if (dtype == kFp64) return kernel_among<double>(function, kAll);
  return dtype == kInt32 ? kernel_among<int32_t>(function, kAll) : nullptr;
}

RowKernel find_select_kernel(DType dtype) {
  if (dtype == kFp64) return select<double>;
  if (dtype == kFp32) return select<float>;
  return dtype == kInt32 ? select<int32_t> : nullptr;
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_binary_kernel);
HWY_EXPORT(find_select_kernel);

RowKernel binary_kernel(Binary function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_binary_kernel)(function, dtype);
}

RowKernel select_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_select_kernel)(dtype); }

}  // namespace milrun::tuned
#endif
