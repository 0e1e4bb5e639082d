#pragma once

#include <array>
#include <vector>

#include "kernels/tuned/coded_matrix.h"
#include "kernels/tuned/copy.h"
#include "kernels/tuned/elementwise.h"
#include "kernels/tuned/product_tile.h"

namespace milrun::tuned {

// Weights as the model stores them, or as a kernel's `pack` left them, which saves packing them on every run.
struct Weights {
  const void* data = nullptr;
  bool is_packed = false;
  // In place of the data, for a product at fp32 that was made for fp32 weights stored as [columns, depth].
  const CodedMatrix* coded = nullptr;
};

// y[row, column] = bias[column] + the sum over k of x[row, k] * w[k, column], at fp32 or fp64, or in int32, which
// wraps. Rows and terms may lie anywhere, so this is a convolution as much as a matrix product. The order of each sum
// depends on the depth alone, but for a few rows times coded weights: see `multiply_few_rows`.
class Product {
 public:
  // Where each row starts, in elements. The columns of y are consecutive.
  struct Rows {
    Shape sizes;
    Shape x_strides;
    Shape y_strides;
  };
  // Where each weight is stored. k runs over `depth_sizes` in row-major order.
  struct WeightLayout {
    DType dtype;  // Any float, or int32 for int32.
    int64_t columns;
    int64_t column_stride;
    Shape depth_sizes;
    Shape depth_strides;
  };

  // `terms` says where in a row of x each k lies. No size may be 0.
  Product(DType dtype, const Rows& rows, std::span<const Segment> terms, const WeightLayout& weights);

  int64_t packed_bytes() const { return ceil_div(columns_, kernel_.panel_width) * panel_bytes_; }
  void pack(const void* weights, void* packed) const { pack_columns(weights, 0, columns_, packed); }

  // The same, a few megabytes at a time, so that the caller can let go of what has been read.
  int64_t packing_parts() const { return ceil_div(columns_, part_columns()); }
  void pack_part(const void* weights, void* packed, int64_t part) const;

  struct Call {
    const void* x;
    Weights weights;
    const void* bias;  // May be null.
    void* y;
    // The first row starts so many elements into y, and into the epilogue's operands.
    int64_t y_offset = 0;
    const Epilogue* epilogue = nullptr;
    // The packed weights of the product that runs next, if known.
    const void* next_weights = nullptr;
    bool bias_goes_by_row = false;  // Not by column.
  };
  void operator()(const Call& call) const;
  // Only these rows, on this thread. The weights must not be coded.
  void operator()(const Call& call, int64_t first_row, int64_t last_row) const {
    run_part(call, first_row, last_row, 0, columns_);
  }

  int64_t rows() const { return row_sizes_.count(); }
  int64_t multiply_adds() const { return row_sizes_.count() * columns_ * depth_; }

 private:
  // Some of the terms: few enough that a tile's part of x stays in the first-level cache.
  struct Slab {
    int64_t first_term;
    std::vector<Segment> segments;
  };

  int64_t part_columns() const { return ceil_div(8 << 20, panel_bytes_) * kernel_.panel_width; }
  void pack_columns(const void* weights, int64_t first, int64_t last, void* packed) const;
  void run_few_coded_rows(const Call& call, int64_t first_column, int64_t last_column) const;
  void run_part(const Call& call, int64_t first_row, int64_t last_row, int64_t first_column, int64_t last_column) const;
  void widen_slab(ProductTile& tile, int64_t first_term, void* widened) const;
  void run_rows(const Call& call, ProductTile tile, int64_t first_row, int64_t last_row, int64_t column,
                bool finishes) const;

  DType dtype_;
  DType stored_dtype_;
  DType panel_dtype_;
  TileKernel kernel_;
  // Whether enough rows share each fp16 weight that it pays to widen a block of them before the tiles run.
  bool widens_first_;
  int64_t element_bytes_;
  int64_t columns_;
  int64_t column_stride_;
  int64_t depth_;
  int64_t term_bytes_;  // Of one row of a panel.
  int64_t panel_bytes_;
  int64_t slab_depth_;
  int64_t block_columns_;
  Shape row_sizes_;
  std::array<Shape, 2> row_strides_;
  std::vector<Slab> slabs_;
  ViewCopy pack_panel_;
  ViewCopy pack_last_panel_;
};

// The product of [rows, depth] and a stored [depth, columns] or, if `transposed`, [columns, depth].
Product matrix_product(DType dtype, int64_t rows, int64_t depth, int64_t columns, DType weight_dtype, bool transposed);

}  // namespace milrun::tuned
