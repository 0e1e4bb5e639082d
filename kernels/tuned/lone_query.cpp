#include "kernels/tuned/lone_query.h"

#include <algorithm>

#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/lone_query.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/lane_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

// Even and odd rows have sums of their own, which halves the wait for each multiply-add.
template <int kVectors, class Extent>
HWY_INLINE void blend_columns(const float* weights, const float* values, int64_t count, int64_t width, float* y,
                              Extent extent) {
  const Tag<float> d;
  Vector<float> sums[2][kVectors];
  MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) sums[0][v] = sums[1][v] = hn::Zero(d);
  const auto add_row = [&](int64_t i, Vector<float>* to) MILRUN_INLINE_LAMBDA {
    MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
      to[v] = hn::MulAdd(hn::Set(d, weights[i]), extent.load(d, values + i * width + v * kLanes<float>), to[v]);
    }
  };
  for (int64_t i = 0; i + 1 < count; i += 2) {
    add_row(i, sums[0]);
    add_row(i + 1, sums[1]);
  }
  if (count % 2 != 0) add_row(count - 1, sums[0]);
  MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) extent.store(hn::Add(sums[0][v], sums[1][v]), y + v * kLanes<float>);
}

}  // namespace

void score_all(const float* query, const float* keys, int64_t count, int64_t depth, float scale, float* scores,
               const void* upcoming) {
  constexpr int kAheadBytes = 2048;
  const Tag<float> d;
  const hn::Full128<float> quad;
  const uintptr_t to_upcoming = bytes_between(keys, upcoming);
  for (int64_t first = 0; first < count; first += 4) {
    Vector<float> sums[4];
    const float* rows[4];
    MILRUN_UNROLL for (int i = 0; i < 4; ++i) {
      sums[i] = hn::Zero(d);
      rows[i] = keys + std::min(first + i, count - 1) * depth;
    }
    for_each_vector<float>(0, depth, [&](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
      const Vector<float> factors = extent.load(d, query + k);
      MILRUN_UNROLL for (int i = 0; i < 4; ++i) {
        __builtin_prefetch(displaced(rows[i] + k, kAheadBytes));
        __builtin_prefetch(displaced(rows[i] + k, to_upcoming), 0, 2);
        sums[i] = hn::MulAdd(factors, extent.load(d, rows[i] + k), sums[i]);
      }
    });
    hn::StoreN(hn::Mul(sums_of_four(sums), hn::Set(quad, scale)), quad, scores + first, count - first);
  }
}

void blend_all(const float* weights, const float* values, int64_t count, int64_t width, float* y) {
  int64_t done = 0;
  for (; done + 4 * kLanes<float> <= width; done += 4 * kLanes<float>)
    blend_columns<4>(weights, values + done, count, width, y + done, Whole());
  for_each_vector<float>(done, width, [&](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
    blend_columns<1>(weights, values + k, count, width, y + k, extent);
  });
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(score_all);
HWY_EXPORT(blend_all);

void score_keys(const float* query, const float* keys, int64_t count, int64_t depth, float scale, float* scores,
                const void* upcoming) {
  HWY_DYNAMIC_DISPATCH(score_all)(query, keys, count, depth, scale, scores, upcoming);
}

void blend_values(const float* weights, const float* values, int64_t count, int64_t width, float* y) {
  HWY_DYNAMIC_DISPATCH(blend_all)(weights, values, count, width, y);
}

}  // namespace milrun::tuned
#endif
