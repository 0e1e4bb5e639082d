#include "kernels/tuned/sequence.h"

#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/sequence.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

// y[i] = anchor + (i - anchor_position) * step, computed in `Lane`.
template <class Lane, class T>
void fill_as(double anchor, int64_t anchor_position, double step, int64_t begin, int64_t end, T* y) {
  using V = Vector<Lane>;
  V steps = hn::Iota(Tag<Lane>(), static_cast<Lane>(begin - anchor_position));
  V odd_steps = hn::Add(steps, splat<V>(kLanes<Lane>));  // Two counters, since each addition waits for the last.
  for_each_vector<Lane>(begin, end, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const V value = sizeof(Lane) == 4 ? hn::MulAdd(steps, splat<V>(step), splat<V>(anchor))
                                      : hn::Add(splat<V>(anchor), hn::Mul(steps, splat<V>(step)));
    const V later_steps = hn::Add(steps, splat<V>(2 * kLanes<Lane>));
    steps = odd_steps;
    odd_steps = later_steps;
    if constexpr (hwy::IsSame<T, Lane>()) {
      extent.store(value, y + i);
    } else {
      extent.store(hn::DemoteTo(hn::Rebind<T, Tag<Lane>>(), value), y + i);
    }
  });
}

template <class Lane, class T>
void fill_both_halves(const Sequence& s, int64_t begin, int64_t end, void* y) {
  fill_as<Lane>(s.start, 0, s.step, begin, std::min(end, s.halfway), static_cast<T*>(y));
  fill_as<Lane>(s.last, s.length - 1, s.step, std::max(begin, s.halfway), end, static_cast<T*>(y));
}

}  // namespace

void fill_part(const Sequence& s, int64_t begin, int64_t end, DType dtype, void* y) {
  if (dtype == kFp64) return fill_both_halves<double, double>(s, begin, end, y);
  if (dtype == kInt32) return fill_both_halves<double, int32_t>(s, begin, end, y);
  // Where every operand is an fp32 number, a fused multiply-add also rounds just once.
  const auto is_fp32 = [](double value) { return value == round_to(value, kFp32); };
  if (HWY_NATIVE_FMA && s.length <= 1 << 24 && is_fp32(s.start) && is_fp32(s.step) && is_fp32(s.last)) {
    return fill_both_halves<float, float>(s, begin, end, y);
  }
  fill_both_halves<double, float>(s, begin, end, y);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(fill_part);

void fill_sequence(const Sequence& sequence, DType dtype, void* y) {
  parallel_for(sequence.length, kElementsPerThread,
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(fill_part)(sequence, begin, end, dtype, y); });
}

}  // namespace milrun::tuned
#endif
