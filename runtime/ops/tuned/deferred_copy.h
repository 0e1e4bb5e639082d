#pragma once

#include "kernels/movement.h"
#include "runtime/ir/tensor.h"

namespace milrun {

// The elements of a view, in order, before anyone has copied them. It travels as the storage of a tensor of their dtype
// and shape, which a pass gives only to ops that expect it, or that read no elements.
struct DeferredCopy {
  static const DeferredCopy& behind(const void* data) { return *static_cast<const DeferredCopy*>(data); }
  Tensor as_tensor(const Shape& shape) const { return {source.dtype(), shape, std::make_shared<DeferredCopy>(*this)}; }
  Tensor copied() const;

  Tensor source;
  StridedView view;
};

}  // namespace milrun
