#include "kernels/reference/quantization.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace milrun::ref {
namespace {

// Calls `visit(block, first, last)` for each run [first, last) of elements that share a block, in row-major order.
template <class Visit>
void for_each_run(const Blocking& blocking, const Visit& visit) {
  const auto& [shape, grid] = blocking;
  if (shape.count() == 0) return;
  int axes = shape.rank();
  while (axes > 0 && grid[axes - 1] == 1) --axes;
  if (axes == 0) return visit(0, 0, shape.count());
  const int64_t runs_per_row = grid[axes - 1];
  const int64_t length = shape.count(axes - 1, shape.rank()) / runs_per_row;
  int64_t first = 0;
  for_each_index(shape.slice(0, axes - 1), [&](const Index& row) {
    int64_t block = 0;
    for (int axis = 0; axis < row.rank(); ++axis) block = block * grid[axis] + row[axis] / (shape[axis] / grid[axis]);
    for (int64_t run = 0; run < runs_per_row; ++run, first += length) {
      visit(block * runs_per_row + run, first, first + length);
    }
  });
}

// Calls `visit(flat, scale, offset)` for each element, in row-major order.
template <class Visit>
void for_each_scaled(const Affine& affine, const Visit& visit) {
  for_each_run(affine.blocking, [&](int64_t block, int64_t first, int64_t last) {
    const auto of_block = [&](const StoredIn& table) { return table[table.count == 1 ? 0 : block]; };
    const double scale = of_block(affine.scale);
    const double offset = affine.offset ? of_block(*affine.offset) : 0;
    for (int64_t flat = first; flat < last; ++flat) visit(flat, scale, offset);
  });
}

bool is_set(const StoredIn& mask, int64_t flat) {
  return ((static_cast<const uint8_t*>(mask.data)[flat / 8] >> (flat % 8)) & 1) != 0;
}

// Returns `copy(position in y, position in x)`. Decoding and rounding an fp16 element costs several times its copy.
auto element_copier(StoredIn x, StoredOut y) {
  const int width_bytes = x.dtype == y.dtype ? bit_width(x.dtype) / 8 : 0;
  return [=](int64_t to, int64_t from) {
    if (width_bytes == 0) return y.set(to, x[from]);
    std::memcpy(static_cast<char*>(y.data) + to * width_bytes, static_cast<const char*>(x.data) + from * width_bytes,
                width_bytes);
  };
}

double clipped(double value, DType dtype) { return std::clamp(value, lowest_value(dtype), highest_value(dtype)); }

int64_t elements_after_vector_axis(const Palette& palette) {
  return palette.blocking.shape.count(palette.vector_axis + 1, palette.blocking.shape.rank());
}

}  // namespace

int64_t count_set_bits(StoredIn mask) {
  const auto* bytes = static_cast<const uint8_t*>(mask.data);
  int64_t count = 0;
  for (int64_t i = 0; i < mask.count / 8; ++i) count += std::popcount(bytes[i]);
  for (int64_t flat = mask.count / 8 * 8; flat < mask.count; ++flat) count += is_set(mask, flat) ? 1 : 0;
  return count;
}

void dequantize(const Affine& affine, const Mask& mask, StoredIn x, StoredOut y) {
  int64_t next = 0;
  for_each_scaled(affine, [&](int64_t flat, double scale, double offset) {
    if (mask && !is_set(*mask, flat)) return;
    y.set(next, scale * (x[next] - offset));
    ++next;
  });
}

void quantize(const Affine& affine, DType dtype, In x, Out y) {
  for_each_scaled(affine, [&](int64_t flat, double scale, double offset) {
    const double steps = std::nearbyint(x[flat] / scale);
    y[flat] = std::isnan(steps) ? offset : clipped(steps + offset, dtype);
  });
}

QuantizeHazards find_quantize_hazards(const Affine& affine, DType dtype, In x) {
  QuantizeHazards hazards;
  for_each_scaled(affine, [&](int64_t flat, double scale, double offset) {
    const double steps = x[flat] / scale;
    if (std::isnan(steps)) ++hazards.nans;
    if (steps - std::floor(steps) == 0.5 && clipped(steps + offset, dtype) == steps + offset) ++hazards.halves;
  });
  return hazards;
}

void look_up(const Palette& palette, const Mask& mask, StoredIn indices, StoredOut y) {
  const int64_t inner = elements_after_vector_axis(palette);
  // Each component of the vectors meets all the indices, in their order.
  std::vector<int64_t> next_index(std::min(palette.vector_size, palette.blocking.shape.count()), 0);
  const auto copy = element_copier(palette.tables, y);
  int64_t next = 0;
  for_each_run(palette.blocking, [&](int64_t block, int64_t first, int64_t last) {
    for (int64_t flat = first; flat < last; ++flat) {
      if (mask && !is_set(*mask, flat)) continue;
      const int64_t component = palette.vector_size == 1 ? 0 : flat / inner % palette.vector_size;
      const auto entry = static_cast<int64_t>(indices[next_index[component]++]);
      copy(next++, (block * palette.entries + entry) * palette.vector_size + component);
    }
  });
}

void widen_mask(const Palette& palette, StoredIn mask, StoredOut y) {
  const int64_t inner = elements_after_vector_axis(palette);
  int64_t next = 0;
  for (int64_t first = 0; first < mask.count; first += inner) {
    for (int64_t component = 0; component < palette.vector_size; ++component) {
      for (int64_t flat = first; flat < first + inner; ++flat) y.set(next++, mask[flat]);
    }
  }
}

void fill_sparse(StoredIn mask, StoredIn non_zero, StoredOut y) {
  std::memset(y.data, 0, byte_size(y.dtype, mask.count));
  const auto copy = element_copier(non_zero, y);
  int64_t next = 0;
  for (int64_t flat = 0; flat < mask.count; ++flat) {
    if (is_set(mask, flat)) copy(flat, next++);
  }
}

}  // namespace milrun::ref
