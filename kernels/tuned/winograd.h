#pragma once

#include "kernels/tuned/conv.h"
#include "kernels/tuned/winograd_tile.h"

namespace milrun::tuned {

// A 3x3 convolution at fp32 by Winograd's method, with 4 products for each result in tiles of side 2, and 2.25 in tiles
// of side 4, in place of 9. It is held to the error bound of a direct sum: a tile for which x is too sparse or too
// uneven for that, or where anything is not finite, is computed directly.
class Winograd {
 public:
  // The side of the fastest tile, and of the largest that the weight allows. 0 if there is none.
  static int side_for(const ConvGeometry& geometry);
  static int side_for_weight(const ConvGeometry& geometry, const void* weight, DType weight_dtype);

  Winograd(const ConvGeometry& geometry, int side, Layouts layouts, DType weight_dtype);

  int64_t packed_bytes() const { return groups_ * tile_.positions() * full_block_.packed_bytes(); }
  void pack(const void* weight, void* packed) const;

  int64_t scratch_bytes() const { return staging_.scratch_bytes(); }
  // It needs the weight both packed and as stored. The epilogue sees y with its channels last.
  void operator()(const Conv::Call& call, const Epilogue& epilogue) const;

 private:
  struct Place {
    int64_t image;
    int64_t top;
    int64_t left;
    int64_t rows;  // Those that lie inside y.
    int64_t columns;
  };
  using Patch = std::array<const float*, WinogradTile::kMostPixels>;

  void pack_group(const void* weight, void* packed) const;
  // `call` points at the group's first channels and weights.
  void run_group(const Conv::Call& call, const Epilogue& epilogue) const;
  Place place_of(int64_t tile) const;
  Patch patch_at(const Place& place, const void* x) const;
  int64_t y_offset(const Place& place, int64_t row) const;
  // Says in `is_done` which of the block's tiles it has computed.
  void run_block(int64_t first, const Conv::Call& call, const Epilogue& epilogue, bool* is_done) const;
  void run_directly(std::span<const int64_t> tiles, const Conv::Call& call, const Epilogue& epilogue) const;

  WinogradTile tile_;
  Window window_;
  int64_t groups_;
  int64_t inputs_;  // Of one group, as are the outputs.
  int64_t outputs_;
  Shape tiles_;  // The batch, rows and columns.
  ImageStaging staging_;
  std::vector<float> margin_;
  DType weight_dtype_;
  int64_t block_tiles_;
  Product full_block_;
  Product last_block_;
};

}  // namespace milrun::tuned
