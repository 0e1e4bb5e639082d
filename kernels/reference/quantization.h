#pragma once

#include <optional>

#include "base/dtype.h"
#include "kernels/reference/array.h"
#include "kernels/reference/convert.h"

// Weights are too large to widen to doubles, so these kernels read and write elements as they are stored.
namespace milrun::ref {

struct StoredIn {
  const void* data;
  DType dtype;
  int64_t count;

  double operator[](int64_t flat) const { return load(data, dtype, flat); }
};

struct StoredOut {
  void* data;
  DType dtype;

  // Rounds as `round_to` does.
  void set(int64_t flat, double value) const { store(data, dtype, flat, value); }
};

// A tensor cut into equal blocks, each with its own scale or table. Each size of `grid` divides that of `shape`.
struct Blocking {
  Shape shape;
  Shape grid;
};

// `scale` and `offset` hold one element for each block, or one for all.
struct Affine {
  Blocking blocking;
  StoredIn scale;
  std::optional<StoredIn> offset;
};

// Where there is a mask, it is uint1 and has the blocked shape. The data and the result then hold only the elements
// whose bits are set.
using Mask = std::optional<StoredIn>;
int64_t count_set_bits(StoredIn mask);

// y = scale * (x - offset)
void dequantize(const Affine& affine, const Mask& mask, StoredIn x, StoredOut y);

// y = round(x / scale) + offset, with ties to even, clipped to the range of `dtype`. NaN gives the offset.
void quantize(const Affine& affine, DType dtype, In x, Out y);

struct QuantizeHazards {
  int64_t halves = 0;  // Quotients whose result depends on how a tie is broken.
  int64_t nans = 0;
};
QuantizeHazards find_quantize_hazards(const Affine& affine, DType dtype, In x);

// The tables are [blocks, entries, vector_size]. Each index picks a vector, which the result lays out along
// `vector_axis`. `blocking.shape` is the result's.
struct Palette {
  Blocking blocking;
  StoredIn tables;
  int64_t entries;
  int64_t vector_size = 1;
  int vector_axis = 0;
};
void look_up(const Palette& palette, const Mask& mask, StoredIn indices, StoredOut y);

// Repeats each bit of a mask over its vector, which gives it the shape of the palette's result.
void widen_mask(const Palette& palette, StoredIn mask, StoredOut y);

// y has one element for each bit of the mask: the next of `non_zero` where it is set, and otherwise 0.
void fill_sparse(StoredIn mask, StoredIn non_zero, StoredOut y);

}  // namespace milrun::ref
