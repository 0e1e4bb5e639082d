#pragma once

#include <span>

#include "kernels/movement.h"
#include "kernels/reference/array.h"

namespace milrun::ref {

// y gets the elements of the view of x, in order.
void read_strided(const StridedView& view, In x, Out y);
// y is x, with the elements of the view replaced by those of `update`.
void write_strided(const StridedView& view, In x, In update, Out y);

void join(const Pieces& pieces, std::span<const In> parts, Out whole);
void split(const Pieces& pieces, In whole, std::span<const Out> parts);

void pad(const Padding& padding, In x, Out y);

// Reverses the first `lengths[b]` elements along `sequence_axis`, where b is the position along `batch_axis`.
void reverse_sequence(In x, In lengths, int sequence_axis, int batch_axis, Out y);

// Zeroes all of each matrix but `lower` diagonals below the main one and `upper` above. A negative count keeps all.
void band_part(In x, int64_t lower, int64_t upper, Out y);

// Between images [N, C, H, W], with `before` rows and columns of zeros in front, and [block height * block width * N,
// C, H', W'], where each place in a block has its own N images.
void space_to_batch(In x, const Shape& block, const Shape& before, Out y);
void batch_to_space(In x, const Shape& block, const Shape& before, Out y);

}  // namespace milrun::ref
