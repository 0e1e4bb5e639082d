#pragma once

#include <cstdint>

// The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), at fp32 and with the channels last. A tile of `side` x
// `side` results comes from a patch of x that is 2 wider. Pixels are listed row by row.
namespace milrun::tuned {

struct WinogradTile {
  static constexpr int kMostPixels = 36;
  static constexpr int kFewestChannels = 32;  // With 16, too few errors cancel to keep the bound of a direct sum.

  static WinogradTile of_side(int side);
  int positions() const { return (side + 2) * (side + 2); }

  // From 3x3 taps, and from a patch, to as many positions as the patch has pixels. They are `stride` apart.
  void transform_filter(const double* taps, float* positions, int64_t stride) const;
  void (*transform_input)(const float* const* patch, int64_t channels, float* positions, int64_t stride);
  // From the positions' products to the tile. Returns whether all results are finite.
  bool (*transform_output)(const float* positions, int64_t stride, int64_t channels, const float* bias,
                           float* const* y);
  // Whether the first `rows` x `columns` results would be as accurate as a direct sum must be.
  bool (*suits_patch)(const float* const* patch, int64_t channels, int64_t rows, int64_t columns);
  int side;
};

}  // namespace milrun::tuned
