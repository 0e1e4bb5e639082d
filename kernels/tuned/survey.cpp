#include "kernels/tuned/survey.h"

#include <vector>

#include "base/random.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/survey.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

template <class T>
Survey survey_of(const T* values, int64_t begin, int64_t end) {
  const Tag<T> d;
  const auto first = hn::Set(d, values[0]);
  auto peak = hn::Zero(d);
  auto is_broken = hn::MaskFalse(d);
  auto differs = hn::MaskFalse(d);
  int64_t non_finite = 0;
  for_each_vector<T>(begin, end, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const auto value = extent.load(d, values + i);
    const auto is_finite = hn::IsFinite(value);
    const auto finite = hn::IfThenElseZero(is_finite, value);
    peak = hn::Max(peak, hn::Abs(finite));
    is_broken = hn::Or(is_broken, hn::Ne(finite, hn::Trunc(finite)));
    differs = hn::Or(differs, hn::Not(hn::Eq(extent.or_else(value, first), first)));
    if (!hn::AllTrue(d, is_finite)) non_finite += hn::CountTrue(d, hn::Not(is_finite));
  });
  return {hn::ReduceMax(d, peak), non_finite, hn::AllFalse(d, is_broken), hn::AllFalse(d, differs)};
}

template <class T>
void fold_rows(const T* values, int64_t begin, int64_t end, double* sums, int64_t width) {
  const Tag<double> d;
  for (int64_t first = begin; first < end; first += width) {
    const auto sign = hn::Set(d, first > 0 && scramble(first) % 2 == 0 ? -1 : 1);
    for_each_vector<double>(0, std::min(width, end - first), [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      const auto value = load_widened(d, values + first + i, extent);
      extent.store(hn::MulAdd(sign, hn::IfThenElseZero(hn::IsFinite(value), value), extent.load(d, sums + i)),
                   sums + i);
    });
  }
}

template <class T>
Survey survey_and_fold(const T* values, int64_t begin, int64_t end, double* sums, int64_t width) {
  if (width > 0) fold_rows(values, begin, end, sums, width);
  return survey_of(values, begin, end);
}

}  // namespace

Survey survey_piece(const void* values, DType dtype, int64_t begin, int64_t end, double* sums, int64_t width) {
  return dtype == kFp64 ? survey_and_fold(static_cast<const double*>(values), begin, end, sums, width)
                        : survey_and_fold(static_cast<const float*>(values), begin, end, sums, width);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(survey_piece);

// Pieces are of a fixed size, so that the sums do not depend on the number of threads.
Survey survey(const void* values, DType dtype, int64_t count, std::span<double> sums) {
  const auto width = std::ssize(sums);
  const int64_t piece = width > 0 ? width * grain_of(width, 2 * kElementsPerThread) : 2 * kElementsPerThread;
  std::vector<Survey> pieces((count + piece - 1) / piece);
  std::vector<double> piece_sums(pieces.size() * width);
  parallel_for(std::ssize(pieces), 1, [&](int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) {
      pieces[p] = HWY_DYNAMIC_DISPATCH(survey_piece)(values, dtype, p * piece, std::min(count, (p + 1) * piece),
                                                     piece_sums.data() + p * width, width);
    }
  });
  Survey all;
  std::ranges::fill(sums, 0);
  for (int64_t p = 0; p < std::ssize(pieces); ++p) {
    all = {std::max(all.peak, pieces[p].peak), all.non_finite + pieces[p].non_finite,
           all.is_whole && pieces[p].is_whole, all.is_uniform && pieces[p].is_uniform};
    for (int64_t i = 0; i < width; ++i) sums[i] += piece_sums[p * width + i];
  }
  return all;
}

}  // namespace milrun::tuned
#endif
