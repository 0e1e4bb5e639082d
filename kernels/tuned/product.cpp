#include "kernels/tuned/product.h"

#include <cstring>

#include "kernels/tuned/convert.h"
#include "kernels/tuned/grid.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

constexpr int64_t kDeepestSlab = 1024;
// A block of weights and the next one, which is being fetched, share a second-level cache of 512 KiB or more.
constexpr int64_t kBlockBytes = 128 << 10;
constexpr int kTileRows = ProductTile::kRows;

}  // namespace

Product::Product(DType dtype, const Rows& rows, std::span<const Segment> terms, const WeightLayout& weights)
    : dtype_(dtype),
      stored_dtype_(weights.dtype),
      panel_dtype_(dtype == kFp32 && weights.dtype == kFp16 ? kFp16 : dtype),
      kernel_(tile_kernel(dtype, panel_dtype_)),
      widens_first_(kernel_.widens_slowly && rows.sizes.count() >= 4 * kTileRows),
      element_bytes_(byte_size(dtype, 1)),
      columns_(weights.columns),
      column_stride_(weights.column_stride),
      depth_(weights.depth_sizes.count()),
      term_bytes_(byte_size(panel_dtype_, kernel_.panel_width)),
      panel_bytes_(depth_ * term_bytes_),
      slab_depth_(round_up(ceil_div(depth_, ceil_div(depth_, kDeepestSlab)), 16)),
      block_columns_(round_up(ceil_div(kBlockBytes, slab_depth_ * term_bytes_ * (widens_first_ ? 2 : 1)), 2) *
                     kernel_.panel_width),
      row_sizes_(rows.sizes),
      row_strides_{rows.x_strides, rows.y_strides} {
  merge_axes(row_sizes_, row_strides_);
  if (widens_first_) kernel_ = tile_kernel(dtype, dtype);

  int64_t term = 0;
  for (Segment rest : terms) {
    while (rest.length > 0) {
      if (term % slab_depth_ == 0) slabs_.push_back({term, {}});
      const int64_t length = std::min(rest.length, slab_depth_ - term % slab_depth_);
      std::vector<Segment>& segments = slabs_.back().segments;
      if (segments.empty() || segments.back().offset + segments.back().length != rest.offset) {
        segments.push_back({rest.offset, 0});
      }
      segments.back().length += length;
      rest = {rest.offset + length, rest.length - length};
      term += length;
    }
  }

  const int64_t width = kernel_.panel_width;
  const auto panel_copy = [&](int64_t columns) {
    return ViewCopy(weights.depth_sizes.joined({columns}), {weights.depth_strides.joined({column_stride_})},
                    {weights.depth_sizes.joined({width}).strides()}, byte_size(stored_dtype_, 1));
  };
  pack_panel_ = panel_copy(width);
  pack_last_panel_ = panel_copy(columns_ % width);
}

void Product::pack_columns(const void* weights, int64_t first, int64_t last, void* packed) const {
  const int64_t width = kernel_.panel_width;
  const bool converts = stored_dtype_ != panel_dtype_;
  const size_t stored_bytes = byte_size(stored_dtype_, depth_ * width);
  const Scratch unconverted(converts ? stored_bytes : 0);
  for (int64_t column = first; column < last; column += width, packed = skip_bytes(packed, panel_bytes_)) {
    void* panel = converts ? unconverted.data() : packed;
    const bool is_full = column + width <= columns_;
    if (!is_full) std::memset(panel, 0, stored_bytes);
    (is_full ? pack_panel_ : pack_last_panel_)(
        skip_bytes(weights, byte_size(stored_dtype_, 1) * column * column_stride_), panel);
    if (converts) convert(panel, stored_dtype_, packed, panel_dtype_, depth_ * width);
  }
}

void Product::pack_part(const void* weights, void* packed, int64_t part) const {
  const int64_t width = kernel_.panel_width;
  const int64_t first = part * part_columns();
  const int64_t panels = ceil_div(std::min(part_columns(), columns_ - first), width);
  parallel_for(panels, grain_of(depth_ * width), [&](int64_t begin, int64_t end) {
    pack_columns(weights, first + begin * width, first + end * width,
                 skip_bytes(packed, (first / width + begin) * panel_bytes_));
  });
}

void Product::operator()(const Call& call) const {
  const int64_t rows = row_sizes_.count();
  const bool decodes_in_registers = call.weights.coded != nullptr && rows <= kFewRows;
  // Threads share the smaller operand and divide the larger.
  if (columns_ >= rows || decodes_in_registers) {
    const int64_t width = kernel_.panel_width;
    const int64_t grain = grain_of(std::max<int64_t>(rows, 2) * depth_ * width, kMultiplyAddsPerThread);
    parallel_for(ceil_div(columns_, width), grain, [&](int64_t begin, int64_t end) {
      if (decodes_in_registers) return run_few_coded_rows(call, begin * width, std::min(end * width, columns_));
      run_part(call, 0, rows, begin * width, std::min(end * width, columns_));
    });
  } else {
    const int64_t grain = grain_of(kTileRows * depth_ * columns_, kMultiplyAddsPerThread);
    parallel_for(ceil_div(rows, kTileRows), grain, [&](int64_t begin, int64_t end) {
      run_part(call, begin * kTileRows, std::min(end * kTileRows, rows), 0, columns_);
    });
  }
}

void Product::run_few_coded_rows(const Call& call, int64_t first_column, int64_t last_column) const {
  const auto rows = static_cast<size_t>(row_sizes_.count());
  const float* x[kFewRows];
  float* y[kFewRows];
  Cursor cursor(row_sizes_, row_strides_, row_sizes_.rank(), 0);
  for (size_t r = 0; r < rows; ++r, cursor.advance()) {
    x[r] = static_cast<const float*>(call.x) + cursor[0] + slabs_[0].segments[0].offset;
    y[r] = static_cast<float*>(call.y) + call.y_offset + cursor[1];
  }
  multiply_few_rows(*call.weights.coded, first_column, last_column, {x, rows}, static_cast<const float*>(call.bias),
                    {y, rows});
  auto* all = static_cast<float*>(call.y);
  for (size_t r = 0; call.epilogue != nullptr && r < rows; ++r)
    call.epilogue->apply(all, y[r] - all + first_column, last_column - first_column);
}

void Product::run_part(const Call& call, int64_t first_row, int64_t last_row, int64_t first_column,
                       int64_t last_column) const {
  const int64_t width = kernel_.panel_width;
  // A single row uses each weight once, so it gains nothing from blocks, and reads best in long runs.
  // Weights that are packed here have the cache to themselves, unless they are decoded first.
  const int64_t step = last_row - first_row == 1
                           ? (call.weights.is_packed ? last_column - first_column : 4 * width)
                           : block_columns_ * (call.weights.is_packed || call.weights.coded != nullptr ? 1 : 2);
  const int64_t block_bytes = ceil_div(std::min(step, last_column - first_column), width) * panel_bytes_;
  const int64_t packed_here_bytes = call.weights.is_packed ? 0 : block_bytes;
  const Scratch packed_here(packed_here_bytes + (widens_first_ ? 2 * block_bytes / depth_ * slab_depth_ : 0));
  for (int64_t column = first_column; column < last_column; column += step) {
    const int64_t end = std::min(column + step, last_column);
    const void* block = packed_here.data();
    const void* next_block = block;
    if (call.weights.is_packed) {
      block = skip_bytes(call.weights.data, column / width * panel_bytes_);
      next_block = end < last_column ? skip_bytes(block, block_bytes) : call.next_weights;
    } else if (call.weights.coded != nullptr) {
      decode_panels(*call.weights.coded, column, end, packed_here.data<float>());
    } else {
      pack_columns(call.weights.data, column, end, packed_here.data());
    }
    for (const Slab& slab : slabs_) {
      const bool is_last = &slab == &slabs_.back();
      const void* panels = skip_bytes(block, slab.first_term * term_bytes_);
      const void* upcoming = is_last ? next_block : skip_bytes(panels, slab_depth_ * term_bytes_);
      ProductTile tile{.segments = slab.segments,
                       .columns = end - column,
                       .panels = panels,
                       .panel_stride_bytes = panel_bytes_,
                       .upcoming = reinterpret_cast<uintptr_t>(upcoming != nullptr ? upcoming : panels),
                       .accumulates = slab.first_term > 0,
                       .bias_goes_by_row = call.bias_goes_by_row};
      if (widens_first_) widen_slab(tile, slab.first_term, packed_here.data() + packed_here_bytes);
      run_rows(call, tile, first_row, last_row, column, is_last);
    }
  }
}

void Product::widen_slab(ProductTile& tile, int64_t first_term, void* widened) const {
  const int64_t count = std::min(slab_depth_, depth_ - first_term) * kernel_.panel_width;
  tile.panel_stride_bytes = count * element_bytes_;
  for (int64_t n = 0; n < ceil_div(tile.columns, kernel_.panel_width); ++n) {
    convert(skip_bytes(tile.panels, n * panel_bytes_), panel_dtype_, skip_bytes(widened, n * tile.panel_stride_bytes),
            dtype_, count);
  }
  tile.panels = widened;
}

void Product::run_rows(const Call& call, ProductTile tile, int64_t first_row, int64_t last_row, int64_t column,
                       bool finishes) const {
  Epilogue rest;
  if (finishes && call.epilogue != nullptr) {
    tile.stages = call.epilogue->leading;
    rest = call.epilogue->rest();
    if (rest.operands[0] != nullptr) tile.to_companion_bytes = bytes_between(call.y, rest.operands[0]);
  }
  tile.y_is_cold = row_sizes_.count() * columns_ * element_bytes_ > kBlockBytes;
  tile.upcoming_stride_bytes = panel_bytes_;
  tile.upcoming_step_bytes = slab_depth_ / 4 * 64;
  tile.last_upcoming = tile.upcoming + std::max<int64_t>(slab_depth_ * term_bytes_ - tile.upcoming_step_bytes, 0);
  const int64_t x_stride = row_strides_[0][-1];
  const int64_t y_stride = row_strides_[1][-1];
  tile.x_step = kTileRows * x_stride;
  tile.y_step = kTileRows * y_stride;
  Cursor cursor(row_sizes_, row_strides_, row_sizes_.rank(), first_row);
  for (int64_t row = first_row; row < last_row; row += tile.count * tile.rows) {
    // A tile of one or two rows would wait on its own sums, so it borrows from the one before.
    const int64_t left = last_row - row;
    tile.rows =
        static_cast<int>(left == kTileRows + 1 || left == kTileRows + 2 ? 4 : std::min<int64_t>(kTileRows, left));
    const int64_t in_line = cursor.left_in_line();
    tile.count = rest.stages.empty() ? std::max<int64_t>(std::min(left - 3, in_line) / kTileRows, 1) : 1;
    int64_t starts[kTileRows];
    const auto place_row = [&](int r, int64_t x_offset, int64_t y_offset) {
      starts[r] = call.y_offset + y_offset + column;
      tile.x[r] = skip_bytes(call.x, x_offset * element_bytes_);
      tile.y[r] = skip_bytes(call.y, starts[r] * element_bytes_);
    };
    if (in_line >= tile.rows) {
      for (int r = 0; r < tile.rows; ++r) place_row(r, cursor[0] + r * x_stride, cursor[1] + r * y_stride);
      cursor.advance_in_line(tile.count * tile.rows);
    } else {
      for (int r = 0; r < tile.rows; ++r, cursor.advance()) place_row(r, cursor[0], cursor[1]);
    }
    for (int r = tile.rows; r < kTileRows; ++r) tile.x[r] = tile.x[0];
    if (call.bias != nullptr)
      tile.bias = skip_bytes(call.bias, (call.bias_goes_by_row ? row : column) * element_bytes_);
    kernel_.run(tile);
    tile.upcoming = std::min(tile.upcoming + tile.count * tile.upcoming_step_bytes, tile.last_upcoming);

    if (rest.stages.empty()) continue;
    const bool adjoin = starts[tile.rows - 1] - starts[0] == (tile.rows - 1) * tile.columns;
    for (int r = 0; r < (adjoin ? 1 : tile.rows); ++r) {
      rest.apply(call.y, element_bytes_, starts[r], tile.columns * (adjoin ? tile.rows : 1));
    }
  }
}

Product matrix_product(DType dtype, int64_t rows, int64_t depth, int64_t columns, DType weight_dtype, bool transposed) {
  const Segment all{0, depth};
  return Product(dtype, {{rows}, {depth}, {columns}}, {&all, 1},
                 {weight_dtype, columns, transposed ? depth : 1, {depth}, {transposed ? 1 : columns}});
}

}  // namespace milrun::tuned
