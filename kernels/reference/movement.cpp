#include "kernels/reference/movement.h"

#include <xtensor/views/xstrided_view.hpp>

#include "base/error.h"
#include "kernels/reference/views.h"

namespace milrun::ref {
namespace {

template <class T>
auto strided(const Array<T>& array, const StridedView& view) {
  xt::svector<ptrdiff_t, Shape::kMaxRank> strides(view.strides.begin(), view.strides.end());
  return xt::strided_view(nd(array.reshaped({array.size()})), Sizes(view.shape.begin(), view.shape.end()),
                          std::move(strides), view.offset, xt::layout_type::dynamic);
}

// Calls `visit(piece, its columns of the whole)` for each piece that is not empty.
void for_each_piece(const Pieces& pieces, const auto& parts, const auto& whole, const auto& visit) {
  for (int64_t piece = 0, first = 0; piece < std::ssize(parts); first += pieces.widths[piece++]) {
    if (parts[piece].size() == 0) continue;
    visit(matrix(parts[piece].reshaped({pieces.rows, pieces.widths[piece]})),
          matrix(whole.reshaped({pieces.rows, whole.size() / pieces.rows})).middleCols(first, pieces.widths[piece]));
  }
}

// Calls `visit(index in the batch, index in the image)` for each element of the batch that is not padding.
template <class Visit>
void for_each_block_element(const Shape& batch, const Shape& image, const Shape& block, const Shape& before,
                            const Visit& visit) {
  for_each_index(batch, [&](const Index& index) {
    const int64_t place = index[0] / image[0];
    const int64_t row = index[2] * block[0] + place / block[1] - before[0];
    const int64_t column = index[3] * block[1] + place % block[1] - before[1];
    if (row < 0 || row >= image[2] || column < 0 || column >= image[3]) return;
    visit(index, Index{index[0] % image[0], index[1], row, column});
  });
}

}  // namespace

void read_strided(const StridedView& view, In x, Out y) { std::copy_n(strided(x, view).cbegin(), y.size(), y.begin()); }

void write_strided(const StridedView& view, In x, In update, Out y) {
  if (x.begin() != y.begin()) std::ranges::copy(x, y.begin());
  std::copy_n(update.begin(), view.shape.count(), strided(y, view).begin());
}

void join(const Pieces& pieces, std::span<const In> parts, Out whole) {
  for_each_piece(pieces, parts, whole, [](const auto& part, auto place) { place = part; });
}

void split(const Pieces& pieces, In whole, std::span<const Out> parts) {
  for_each_piece(pieces, parts, whole, [](auto part, const auto& place) { part = place; });
}

void pad(const Padding& padding, In x, Out y) {
  for_each_index(y.shape(), [&](const Index& index) {
    Index source = index;
    bool inside = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t position = index[axis] - padding.before[axis];
      const int64_t nearest = std::max<int64_t>(0, std::min(position, x.size(axis) - 1));
      inside = inside && position >= 0 && position < x.size(axis);
      source[axis] = padding.mode == PadMode::kReflect ? 2 * nearest - position : nearest;
    }
    y[index] = inside || padding.mode != PadMode::kConstant ? x[source] : padding.value;
  });
}

void reverse_sequence(In x, In lengths, int sequence_axis, int batch_axis, Out y) {
  for (const double length : lengths) {
    require(length >= 0 && length <= x.size(sequence_axis), "lengths holds ", length, ", but the sequences have ",
            x.size(sequence_axis), " elements");
  }
  for_each_index(x.shape(), [&](const Index& index) {
    const auto length = static_cast<int64_t>(lengths[index[batch_axis]]);
    const int64_t step = index[sequence_axis];
    y[index] = x[step < length ? index.with(sequence_axis, length - 1 - step) : index];
  });
}

void band_part(In x, int64_t lower, int64_t upper, Out y) {
  for_each_index(x.shape(), [&](const Index& index) {
    const int64_t above = index[-1] - index[-2];
    y[index] = (lower < 0 || -above <= lower) && (upper < 0 || above <= upper) ? x[index] : 0;
  });
}

void space_to_batch(In x, const Shape& block, const Shape& before, Out y) {
  std::ranges::fill(y, 0);
  for_each_block_element(y.shape(), x.shape(), block, before,
                         [&](const Index& in_batch, const Index& in_image) { y[in_batch] = x[in_image]; });
}

void batch_to_space(In x, const Shape& block, const Shape& before, Out y) {
  for_each_block_element(x.shape(), y.shape(), block, before,
                         [&](const Index& in_batch, const Index& in_image) { y[in_image] = x[in_batch]; });
}

}  // namespace milrun::ref
