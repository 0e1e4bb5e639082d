#pragma once

#include <Eigen/Core>
#include <xtensor/containers/xadapt.hpp>

#include "kernels/reference/array.h"

// An `Array` as xtensor and Eigen see it, not copied. Both are slow to compile, so no header includes this.
namespace milrun::ref {

using Sizes = xt::svector<size_t, Shape::kMaxRank>;
using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
auto nd(const Array<T>& array) {
  return xt::adapt(array.begin(), array.size(), xt::no_ownership(), Sizes(array.shape().begin(), array.shape().end()));
}

// Evaluates an expression that broadcasts to the result's shape.
void assign(const Out& result, const auto& expression) {
  std::copy_n(expression.template cbegin<xt::layout_type::row_major>(nd(result).shape()), result.size(),
              result.begin());
}

// The last two axes, at a position along the others, to which they broadcast.
template <class T>
auto matrix(const Array<T>& stack, const Index& batch = {}) {
  using Map = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>>;
  return Map(stack.begin() + stack.broadcast_position(batch.joined({0, 0})), stack.size(-2), stack.size(-1));
}

}  // namespace milrun::ref
