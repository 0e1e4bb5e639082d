#include "kernels/tuned/jitter.h"

#include <cmath>

#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/jitter.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using V = Vector<double>;

// The nearest multiple of a power of two.
HWY_INLINE V snap(V value, V grid) {
  const V shifter = hn::Mul(grid, splat<V>(0x1.8p52));
  return hn::Sub(hn::Add(value, shifter), shifter);
}

// In [-0.5, 0.5), by `scramble` of base/random.h.
HWY_INLINE V draw(uint64_t first_counter) {
  const Tag<uint64_t> d;
  auto bits = hn::Iota(d, first_counter);
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<30>(bits)), hn::Set(d, 0xBF58476D1CE4E5B9));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<27>(bits)), hn::Set(d, 0x94D049BB133111EB));
  const V from_one_to_two = hn::Xor(hn::BitCast(Tag<double>(), hn::ShiftRight<12>(bits)), splat<V>(1.5));
  return hn::Sub(from_one_to_two, splat<V>(1.5));
}

}  // namespace

void jitter_values(const Jitter& given, double* values, int64_t count, uint64_t seed) {
  const Jitter jitter = given;
  const Tag<double> d;
  for_each_vector<double>(0, count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const V value = extent.load(d, values + i);
    const V binade = hn::And(value, splat<V>(kInfinity<double>));
    const V unit = hn::Max(hn::Mul(binade, splat<V>(jitter.relative_unit)), splat<V>(jitter.smallest_unit));
    V shifted = hn::Add(value, hn::Mul(hn::Mul(draw(seed + i), splat<V>(jitter.amplitude)), unit));
    auto stays = hn::Not(hn::IsFinite(shifted));
    if (jitter.origin == Jitter::Origin::kStored) {
      stays = hn::Or(stays, hn::Eq(value, hn::Zero(d)));
    } else {
      // Rounding never carries a value past one that the float holds, such as 0 or 1, and neither must this.
      const V nearest = snap(value, unit);
      stays = hn::Or(stays, hn::Eq(nearest, value));
      if (std::abs(jitter.amplitude) == 1)
        shifted = hn::IfThenElse(hn::Gt(nearest, value), at_most(shifted, nearest), at_least(shifted, nearest));
    }
    extent.store(hn::IfThenElse(stays, value, hn::CopySign(shifted, value)), values + i);
  });
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(jitter_values);

void Jitter::operator()(std::span<double> values, uint64_t seed) const {
  HWY_DYNAMIC_DISPATCH(jitter_values)(*this, values.data(), std::ssize(values), seed);
}

}  // namespace milrun::tuned
#endif
