// milrun's typed arrays as xtensor expressions, with no copy either way. It needs xtensor 0.26 or later.
#pragma once

#include <xtensor/containers/xadapt.hpp>

#include "milrun.h"

namespace milrun {
inline namespace v1 {

// Read-only, and valid while the array lives. Throws if `T` is not its element type.
template <class T>
auto as_xtensor(const TypedArray& array) {
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  return xt::adapt(array.data<T>(), xt::compute_size(shape), xt::no_ownership(), shape);
}

// Over a row-major container, such as `xt::xarray<float>`, which must outlive the result.
template <class Container>
TypedArray typed_array(std::string name, const Container& container) {
  if (container.layout() != xt::layout_type::row_major || !container.is_contiguous())
    throw std::runtime_error("'" + name + "' is not contiguous in row-major order");
  return TypedArray::over(std::move(name), {container.shape().begin(), container.shape().end()},
                          container.data() + container.data_offset());
}

}  // namespace v1
}  // namespace milrun
