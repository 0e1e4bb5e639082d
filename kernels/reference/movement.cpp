#include "kernels/reference/movement.h"

#include "base/error.h"

namespace milrun::ref {
namespace {

// Calls `visit(piece, position in the piece, position in the whole, width)` for each row of each piece.
template <class Visit>
void for_each_piece_row(const Pieces& pieces, const Visit& visit) {
  // Empty tensors can have any number of rows.
  if (std::ranges::count(pieces.widths, 0) == std::ssize(pieces.widths)) return;
  int64_t position = 0;
  for (int64_t row = 0; row < pieces.rows; ++row) {
    for (size_t piece = 0; piece < pieces.widths.size(); ++piece) {
      const int64_t width = pieces.widths[piece];
      visit(piece, row * width, position, width);
      position += width;
    }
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

void read_strided(const StridedView& view, In x, Out y) {
  double* next = y.begin();
  for_each_index(view.shape, [&](const Index& index) { *next++ = x[view.offset + dot(index, view.strides)]; });
}

void write_strided(const StridedView& view, In x, In update, Out y) {
  std::ranges::copy(x, y.begin());
  const double* next = update.begin();
  for_each_index(view.shape, [&](const Index& index) { y[view.offset + dot(index, view.strides)] = *next++; });
}

void join(const Pieces& pieces, std::span<const In> parts, Out whole) {
  for_each_piece_row(pieces, [&](size_t piece, int64_t in_piece, int64_t in_whole, int64_t width) {
    std::copy_n(parts[piece].begin() + in_piece, width, whole.begin() + in_whole);
  });
}

void split(const Pieces& pieces, In whole, std::span<const Out> parts) {
  for_each_piece_row(pieces, [&](size_t piece, int64_t in_piece, int64_t in_whole, int64_t width) {
    std::copy_n(whole.begin() + in_whole, width, parts[piece].begin() + in_piece);
  });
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
