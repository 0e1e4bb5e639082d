#include "kernels/tuned/winograd_tile.h"

#include <array>
#include <cmath>

#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/winograd_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using V = Vector<float>;

// F(4x4) interpolates at 0, a, -a, b, -b and infinity. On pretrained ResNets these give a third of the error of 1
// and 2.
constexpr double kA = 0.625;
constexpr double kB = 1.5;

// The last vector overlaps the one before it.
HWY_INLINE int64_t whole_vector_at(int64_t channel, int64_t channels) {
  return std::min(channel, channels - kLanes<float>);
}

HWY_INLINE void spread(V (&v)[4]) {
  const V sum = hn::Add(v[1], v[2]);
  v[0] = hn::Sub(v[0], v[2]);
  v[3] = hn::Sub(v[1], v[3]);
  v[2] = hn::Sub(v[2], v[1]);
  v[1] = sum;
}

HWY_INLINE void spread(V (&v)[6]) {
  const V even_a = hn::NegMulAdd(v[2], splat<V>(kB * kB), v[4]);
  const V odd_a = hn::NegMulAdd(v[1], splat<V>(kB * kB), v[3]);
  const V even_b = hn::NegMulAdd(v[2], splat<V>(kA * kA), v[4]);
  const V odd_b = hn::NegMulAdd(v[1], splat<V>(kA * kA), v[3]);
  v[0] = hn::NegMulAdd(hn::NegMulAdd(v[0], splat<V>(kB * kB), v[2]), splat<V>(kA * kA), even_a);
  v[5] = hn::NegMulAdd(odd_a, splat<V>(kA * kA), hn::NegMulAdd(v[3], splat<V>(kB * kB), v[5]));
  v[1] = hn::MulAdd(odd_a, splat<V>(kA), even_a);
  v[2] = hn::NegMulAdd(odd_a, splat<V>(kA), even_a);
  v[3] = hn::MulAdd(odd_b, splat<V>(kB), even_b);
  v[4] = hn::NegMulAdd(odd_b, splat<V>(kB), even_b);
}

// Each leaves its results at the front.
HWY_INLINE void gather(V (&v)[4]) {
  v[0] = hn::Add(hn::Add(v[0], v[1]), v[2]);
  v[1] = hn::Sub(hn::Sub(v[1], v[2]), v[3]);
}

HWY_INLINE void gather(V (&v)[6]) {
  const V even_a = hn::Add(v[1], v[2]);
  const V odd_a = hn::Mul(hn::Sub(v[1], v[2]), splat<V>(kA));
  const V even_b = hn::Add(v[3], v[4]);
  const V odd_b = hn::Mul(hn::Sub(v[3], v[4]), splat<V>(kB));
  v[0] = hn::Add(hn::Add(even_a, even_b), v[0]);
  v[1] = hn::Add(odd_a, odd_b);
  v[2] = hn::MulAdd(even_a, splat<V>(kA * kA), hn::Mul(even_b, splat<V>(kB * kB)));
  v[3] = hn::MulAdd(odd_a, splat<V>(kA * kA), hn::MulAdd(odd_b, splat<V>(kB * kB), v[5]));
}

template <int kSide, int kPatch = kSide + 2>
void transform_input(const float* const* patch, int64_t channels, float* positions, int64_t stride) {
  const Tag<float> d;
  for (int64_t next = 0; next < channels; next += kLanes<float>) {
    const int64_t c = whole_vector_at(next, channels);
    V columns[kPatch][kPatch];
    for (int j = 0; j < kPatch; ++j) {
      V v[kPatch];
      MILRUN_UNROLL for (int i = 0; i < kPatch; ++i) v[i] = hn::LoadU(d, patch[i * kPatch + j] + c);
      spread(v);
      MILRUN_UNROLL for (int i = 0; i < kPatch; ++i) columns[j][i] = v[i];
    }
    float* position = positions + c;
    for (int i = 0; i < kPatch; ++i) {
      V v[kPatch];
      MILRUN_UNROLL for (int j = 0; j < kPatch; ++j) v[j] = columns[j][i];
      spread(v);
      MILRUN_UNROLL for (int j = 0; j < kPatch; ++j, position += stride) hn::StoreU(v[j], d, position);
    }
  }
}

template <int kSide, int kPatch = kSide + 2>
bool transform_output(const float* positions, int64_t stride, int64_t channels, const float* bias, float* const* y) {
  const Tag<float> d;
  V poison = hn::Zero(d);
  for (int64_t next = 0; next < channels; next += kLanes<float>) {
    const int64_t c = whole_vector_at(next, channels);
    V rows[kPatch][kSide];
    const float* position = positions + c;
    for (int i = 0; i < kPatch; ++i) {
      V v[kPatch];
      MILRUN_UNROLL for (int j = 0; j < kPatch; ++j, position += stride) v[j] = hn::LoadU(d, position);
      gather(v);
      MILRUN_UNROLL for (int j = 0; j < kSide; ++j) rows[i][j] = v[j];
    }
    const V addend = bias != nullptr ? hn::LoadU(d, bias + c) : hn::Zero(d);
    for (int j = 0; j < kSide; ++j) {
      V v[kPatch];
      MILRUN_UNROLL for (int i = 0; i < kPatch; ++i) v[i] = rows[i][j];
      gather(v);
      MILRUN_UNROLL for (int i = 0; i < kSide; ++i) hn::StoreU(hn::Add(v[i], addend), d, y[i * kSide + j] + c);
      poison = hn::MulAdd(hn::Add(v[0], v[kSide - 1]), hn::Zero(d), poison);
    }
  }
  return hn::AllFalse(d, hn::IsNaN(poison));
}

// Four pixels that all the windows of 2x2 results share. Channels that fill no vector are left out of these and counted
// twice in the norm, which errs towards a direct sum.
using Core = std::array<const float*, 4>;

HWY_INLINE bool is_dense(const Core& core, int64_t channels) {
  constexpr size_t kEnough = 6;
  const Tag<float> d;
  size_t nonzero = 0;
  for (int64_t c = 0; c + kLanes<float> <= channels && nonzero < kEnough; c += kLanes<float>) {
    MILRUN_UNROLL for (const float* pixel : core) nonzero +=
        hn::CountTrue(d, hn::Ne(hn::LoadU(d, pixel + c), hn::Zero(d)));
  }
  return nonzero >= kEnough;
}

HWY_INLINE float sum_of_magnitudes(const Core& core, int64_t channels) {
  const Tag<float> d;
  V sum = hn::Zero(d);
  for (int64_t c = 0; c + kLanes<float> <= channels; c += kLanes<float>) {
    const auto size = [&](int i) MILRUN_INLINE_LAMBDA { return hn::Abs(hn::LoadU(d, core[i] + c)); };
    sum = hn::Add(sum, hn::Add(hn::Add(size(0), size(1)), hn::Add(size(2), size(3))));
  }
  return hn::ReduceSum(d, sum);
}

HWY_INLINE float norm_of_large_patch(const float* const* patch, int64_t channels) {
  const Tag<float> d;
  V sums[6];
  MILRUN_UNROLL for (V& sum : sums) sum = hn::Zero(d);
  for (int first = 0; first < 36; first += 6) {
    for (int64_t c = 0; c < channels; c += kLanes<float>) {
      MILRUN_UNROLL for (int j = 0; j < 6; ++j) {
        const V x = hn::LoadU(d, patch[first + j] + whole_vector_at(c, channels));
        sums[j] = hn::MulAdd(x, x, sums[j]);
      }
    }
  }
  MILRUN_UNROLL for (int j = 1; j < 6; ++j) sums[0] = hn::Add(sums[0], sums[j]);
  return std::sqrt(hn::ReduceSum(d, sums[0]));
}

// A result's error goes with each element of its window times every tap, so many terms must make it up. In F(4x4) the
// error also goes with the norm of the whole patch, so no window may be small beside that.
template <int kSide, int kPatch = kSide + 2>
bool suits_patch(const float* const* patch, int64_t channels, int64_t rows, int64_t columns) {
  constexpr float kLeastShare = 0.6F;
  constexpr float kLeastNorm = 1e-15F;  // Below this, squares underflow.
  const float norm = kSide == 4 ? norm_of_large_patch(patch, channels) : 1;
  if (!(norm > kLeastNorm)) return false;
  for (int64_t top = 1; top <= rows; top += 2) {
    for (int64_t left = 1; left <= columns; left += 2) {
      const float* const* corner = patch + top * kPatch + left;
      const Core core{corner[0], corner[1], corner[kPatch], corner[kPatch + 1]};
      if (!is_dense(core, channels) || (kSide == 4 && sum_of_magnitudes(core, channels) <= kLeastShare * norm))
        return false;
    }
  }
  return true;
}

template <int kSide>
constexpr WinogradTile kTile{transform_input<kSide>, transform_output<kSide>, suits_patch<kSide>, kSide};

std::array<double, 6> spread_taps(int side, double x, double y, double z) {
  if (side == 2) return {x, (x + y + z) / 2, (x - y + z) / 2, z};
  const auto at = [&](double point, double other) {
    return (x + point * y + point * point * z) * (1 / (2 * point * point * (point * point - other * other)));
  };
  return {x * (1 / (kA * kA * kB * kB)), at(kA, kB), at(-kA, kB), at(kB, kA), at(-kB, kA), z};
}

}  // namespace

WinogradTile find_winograd_tile(int side) { return side == 4 ? kTile<4> : kTile<2>; }

void transform_taps(int side, const double* taps, float* positions, int64_t stride) {
  std::array<double, 6> rows[3];
  for (int64_t i = 0; i < 3; ++i) rows[i] = spread_taps(side, taps[3 * i], taps[3 * i + 1], taps[3 * i + 2]);
  for (int j = 0; j < side + 2; ++j) {
    const std::array column = spread_taps(side, rows[0][j], rows[1][j], rows[2][j]);
    for (int i = 0; i < side + 2; ++i) positions[((side + 2) * i + j) * stride] = static_cast<float>(column[i]);
  }
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(find_winograd_tile);

WinogradTile WinogradTile::of_side(int side) { return HWY_DYNAMIC_DISPATCH(find_winograd_tile)(side); }

void WinogradTile::transform_filter(const double* taps, float* positions, int64_t stride) const {
  HWY_STATIC_DISPATCH(transform_taps)(side, taps, positions, stride);
}

}  // namespace milrun::tuned
#endif
