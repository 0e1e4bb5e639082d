#pragma once

#include <cstdint>
#include <vector>

#include "base/shape.h"

// What the kernels that only move elements are told, reference and tuned alike. All sizes are in elements.
namespace milrun {

// Some elements of a row-major tensor: the one at `index` lies at `offset + dot(index, strides)`. A stride may be 0 or
// negative. Unless the view is empty, every element is inside the tensor.
struct StridedView {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static StridedView whole(const Shape& shape) { return {shape, shape.strides()}; }

  // Whether its elements follow one another in memory, in order.
  bool is_one_run() const {
    const Shape dense = shape.strides();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
    }
    return true;
  }

  // Axis i of the result is axis `order[i]` of this one.
  StridedView permuted(const Shape& order) const {
    StridedView view = *this;
    for (int axis = 0; axis < order.rank(); ++axis) {
      view.shape[axis] = shape[order[axis]];
      view.strides[axis] = strides[order[axis]];
    }
    return view;
  }

  // Keeps `count` positions of one axis, `step` apart, from `first` on.
  void narrow(int axis, int64_t first, int64_t count, int64_t step = 1) {
    if (count > 0) offset += first * strides[axis];
    if (count > 1) strides[axis] *= step;  // A step that is never taken may be large enough to overflow.
    shape[axis] = count;
  }
};

// A tensor seen as [rows, sum of widths], and its pieces, side by side, as [rows, widths[i]].
struct Pieces {
  int64_t rows = 1;
  std::vector<int64_t> widths;
};

enum class PadMode : uint8_t { kConstant, kReflect, kReplicate };

// One entry per axis, none negative. A reflection is shorter than its axis; a replicated axis is not empty.
struct Padding {
  Shape before;
  Shape after;
  PadMode mode = PadMode::kConstant;
  double value = 0;
};

// Every gather and scatter. The indexed tensor is seen as [batches, outer, extents..., inner], and the picked elements
// (a gather's result, a scatter's updates) as [batches, outer, picks, inner].
struct Indexing {
  int64_t batches = 1;
  int64_t outer = 1;
  Shape extents;
  int64_t picks = 1;
  int64_t inner = 1;
  // The indices are [batches, picks, extents.rank()]; or, if this is set, one for each picked element.
  bool index_per_element = false;
  bool negative_wraps = false;
  // An index out of range is an error. Otherwise a gather clamps it, and a scatter drops the update.
  bool validates = false;
};

enum class ScatterMode : uint8_t { kUpdate, kAdd, kSub, kMul, kDiv, kMax, kMin };

// Element i is `start + i * step`. From `halfway` on it is counted back from `last`, so that both ends are exact.
struct Sequence {
  int64_t length = 0;
  double start = 0;
  double step = 0;
  int64_t halfway = 0;
  double last = 0;
};

}  // namespace milrun
