#include "kernels/tuned/resize.h"

#include <cmath>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {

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

template <class T>
void Resize::run_pass(const Pass& pass, const T* x, T* y, const Epilogue& epilogue) {
  const int64_t inner = pass.inner;
  const int64_t count = std::ssize(pass.samples) * inner;
  parallel_for(pass.outer, grain_of(count), [&](int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      T* target = y + slice * count;
      for (const auto& [below, fraction] : pass.samples) {
        const T* source = x + (slice * pass.length + below) * inner;
        const auto near = static_cast<T>(1 - fraction);
        const auto far = static_cast<T>(fraction);
        if (inner == 1) {
          *target = fraction == 0 ? source[0] : near * source[0] + far * source[1];
        } else if (fraction == 0) {
          std::copy_n(source, inner, target);
        } else {
#pragma omp simd
          for (int64_t i = 0; i < inner; ++i) target[i] = near * source[i] + far * source[inner + i];
        }
        target += inner;
      }
      epilogue.apply(y, slice * count, count);
    }
  });
}

void Resize::operator()(const void* x, void* y, void* scratch, const Epilogue& epilogue) const {
  for (int64_t i = 0; i < std::ssize(passes_); ++i) {
    const bool is_last = i + 1 == std::ssize(passes_);
    void* target = is_last ? y : skip_bytes(scratch, i % 2 * between_bytes_);
    const Epilogue finish = is_last ? epilogue : Epilogue();
    if (dtype_ == kFp32) {
      run_pass(passes_[i], static_cast<const float*>(x), static_cast<float*>(target), finish);
    } else {
      run_pass(passes_[i], static_cast<const double*>(x), static_cast<double*>(target), finish);
    }
    x = target;
  }
}

}  // namespace milrun::tuned
