#include "kernels/tuned/resize.h"

#include <cmath>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/resize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Pass = Resize::Pass;

template <class V>
HWY_INLINE V blend(V below, V near, V above, V far) {
  return hn::Add(hn::Mul(near, below), hn::Mul(far, above));
}

template <class T>
void resize_slice(const Pass& pass, const T* x, T* y) {
  const Tag<T> d;
  const int64_t inner = pass.inner;
  for (const auto& [below, fraction] : pass.samples) {
    const T* source = x + below * inner;
    const auto near = static_cast<T>(1 - fraction);
    const auto far = static_cast<T>(fraction);
    if (inner == 1) {
      *y = fraction == 0 ? source[0] : near * source[0] + far * source[1];
    } else if (fraction == 0) {
      std::copy_n(source, inner, y);
    } else {
      for_each_vector<T>(0, inner, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
        extent.store(
            blend(extent.load(d, source + i), hn::Set(d, near), extent.load(d, source + inner + i), hn::Set(d, far)),
            y + i);
      });
    }
    y += inner;
  }
}

// Along the last axis, where the sources of a vector of results lie within one vector, as they do in an enlargement.
template <class T>
class RowShuffles {
 public:
  explicit RowShuffles(const Pass& pass)
      : count_(std::ssize(pass.samples)), length_(pass.length), room_(ceil_div(count_, kLanes<T>) * sizeof(Step)) {
    is_possible_ = pass.inner == 1 && count_ >= kLanes<T>;
    for (int64_t n = 0; is_possible_ && n < ceil_div(count_, kLanes<T>); ++n) {
      Step& step = room_.data<Step>()[n];
      step.first = std::min(n * kLanes<T>, count_ - kLanes<T>);
      step.source = pass.samples[step.first].below;
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const auto [below, fraction] = pass.samples[step.first + lane];
        step.below[lane] = static_cast<Index>(below - step.source);
        step.above[lane] = step.below[lane] + (fraction == 0 ? 0 : 1);
        step.near[lane] = static_cast<T>(1 - fraction);
        step.far[lane] = static_cast<T>(fraction);
        is_possible_ &= below >= step.source && below - step.source + (fraction == 0 ? 0 : 1) < kLanes<T>;
      }
    }
  }

  bool is_possible() const { return is_possible_; }
  void operator()(const T* x, T* y) const {
    const Tag<T> d;
    for (const Step& step : std::span(room_.data<const Step>(), ceil_div(count_, kLanes<T>))) {
      const Vector<T> sources = hn::LoadN(d, x + step.source, length_ - step.source);
      const Vector<T> below = hn::TableLookupLanes(sources, hn::SetTableIndices(d, step.below));
      const Vector<T> above = hn::TableLookupLanes(sources, hn::SetTableIndices(d, step.above));
      const Vector<T> far = hn::LoadU(d, step.far);
      const Vector<T> blended = blend(below, hn::LoadU(d, step.near), above, far);
      hn::StoreU(hn::IfThenElse(hn::Eq(far, hn::Zero(d)), below, blended), d, y + step.first);
    }
  }

 private:
  using Index = hwy::MakeSigned<T>;
  struct Step {
    Index below[kLanes<T>];
    Index above[kLanes<T>];
    T near[kLanes<T>];
    T far[kLanes<T>];
    int64_t first;
    int64_t source;
  };

  int64_t count_;
  int64_t length_;
  Scratch room_;
  bool is_possible_;
};

template <class T>
void resize_slices_as(const Pass& pass, int64_t begin, int64_t end, const T* x, T* y, const Epilogue& epilogue) {
  const int64_t count = std::ssize(pass.samples) * pass.inner;
  const RowShuffles<T> shuffles(pass);
  for (int64_t slice = begin; slice < end; ++slice) {
    const T* source = x + slice * pass.length * pass.inner;
    shuffles.is_possible() ? shuffles(source, y + slice * count) : resize_slice(pass, source, y + slice * count);
    epilogue.apply(y, slice * count, count);
  }
}

}  // namespace

void resize_slices(const Pass& pass, DType dtype, int64_t begin, int64_t end, const void* x, void* y,
                   const Epilogue& epilogue) {
  if (dtype == kFp32)
    return resize_slices_as(pass, begin, end, static_cast<const float*>(x), static_cast<float*>(y), epilogue);
  resize_slices_as(pass, begin, end, static_cast<const double*>(x), static_cast<double*>(y), epilogue);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(resize_slices);

Resize::Resize(const ResizeGeometry& geometry, Layout layout, DType dtype) : dtype_(dtype) {
  const int rank = geometry.input.rank();
  const bool is_reordered = layout == Layout::kChannelsLast;
  Shape sizes = is_reordered ? channels_last(geometry.input) : geometry.input;
  for (int axis = rank - 1; axis >= rank - geometry.axes; --axis) {
    const int place = !is_reordered || axis == 0 ? axis : axis == 1 ? rank - 1 : axis - 1;
    if (!passes_.empty()) between_bytes_ = std::max(between_bytes_, round_up(byte_size(dtype, sizes.count()), 64));
    Pass& pass = passes_.emplace_back(sizes.count(0, place), sizes[place], sizes.count(place + 1, rank));
    sizes[place] = geometry.output[axis];
    for (int64_t i = 0; i < sizes[place]; ++i) {
      const double position = source_position(geometry.sampling, i, static_cast<double>(pass.length), sizes[place]);
      pass.samples.push_back({static_cast<int64_t>(position), position - std::floor(position)});
    }
  }
}

void Resize::operator()(const void* x, void* y, void* scratch, const Epilogue& epilogue) const {
  for (int64_t i = 0; i < std::ssize(passes_); ++i) {
    const Pass& pass = passes_[i];
    const bool is_last = i + 1 == std::ssize(passes_);
    void* target = is_last ? y : skip_bytes(scratch, i % 2 * between_bytes_);
    parallel_for(pass.outer, grain_of(std::ssize(pass.samples) * pass.inner), [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(resize_slices)(pass, dtype_, begin, end, x, target, is_last ? epilogue : Epilogue());
    });
    x = target;
  }
}

}  // namespace milrun::tuned
#endif
