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

// y[i] = anchor + (i - anchor_position) * step
template <class T>
void fill_as(double anchor, int64_t anchor_position, double step, int64_t begin, int64_t end, T* y) {
  using V = Vector<double>;
  V steps = hn::Iota(Tag<double>(), static_cast<double>(begin - anchor_position));
  V odd_steps = hn::Add(steps, splat<V>(kLanes<double>));  // Two counters, since each addition waits for the last.
  for_each_vector<double>(begin, end, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const V value = hn::Add(splat<V>(anchor), hn::Mul(steps, splat<V>(step)));
    const V later_steps = hn::Add(steps, splat<V>(2 * kLanes<double>));
    steps = odd_steps;
    odd_steps = later_steps;
    if constexpr (hwy::IsSame<T, double>()) {
      extent.store(value, y + i);
    } else {
      extent.store(hn::DemoteTo(hn::Rebind<T, Tag<double>>(), value), y + i);
    }
  });
}

}  // namespace

void fill_line(double anchor, int64_t anchor_position, double step, int64_t begin, int64_t end, DType dtype, void* y) {
  if (dtype == kFp32) return fill_as(anchor, anchor_position, step, begin, end, static_cast<float*>(y));
  if (dtype == kFp64) return fill_as(anchor, anchor_position, step, begin, end, static_cast<double*>(y));
  fill_as(anchor, anchor_position, step, begin, end, static_cast<int32_t*>(y));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(fill_line);

void fill_sequence(const Sequence& sequence, DType dtype, void* y) {
  const Sequence& s = sequence;
  parallel_for(s.length, kElementsPerThread, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(fill_line)(s.start, 0, s.step, begin, std::min(end, s.halfway), dtype, y);
    HWY_DYNAMIC_DISPATCH(fill_line)(s.last, s.length - 1, s.step, std::max(begin, s.halfway), end, dtype, y);
  });
}

}  // namespace milrun::tuned
#endif
