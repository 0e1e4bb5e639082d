#pragma once

#include <optional>

#include "kernels/reference/quantization.h"

namespace milrun::tuned {

// A [columns, depth] weight as small codes, cut into equal blocks that each have a scale and an offset, or a table.
struct CodedMatrix {
  ref::Blocking blocking;
  ref::StoredIn codes;
  std::optional<ref::StoredIn> scales;  // A weight is scale * (code - offset).
  std::optional<ref::StoredIn> offsets;
  bool rounds_to_fp16 = false;
  std::optional<ref::StoredIn> tables;  // Otherwise it is looked up.
};

// Such a weight in the panels of a `Product` at fp32, still compressed. The products have the bits that the expanded
// weight would give.
class CodedPanels {
 public:
  // Integer offsets, and fp16 tables of up to 16 entries that serve whole panels.
  static bool covers(const CodedMatrix& matrix);

  explicit CodedPanels(const CodedMatrix& matrix);

  int64_t panel_count() const { return ceil_div(columns_, format_.width); }
  int64_t packed_bytes() const { return panel_count() * format_.panel_bytes; }
  void pack(const CodedMatrix& matrix, int64_t first_panel, int64_t last_panel, void* packed) const;

  // Writes the fp32 panels of some columns, of which the first starts a panel.
  void expand(const void* packed, int64_t first, int64_t last, float* panels) const;
  // Those columns of one row's product. Each slab of terms is summed by itself, as in `Product`.
  void multiply_row(const void* packed, int64_t first, int64_t last, const float* x, int64_t slab_depth,
                    const float* bias, float* y) const;

  // A panel starts with its table, or with the scales and then the offsets of each block. Then come the codes, term by
  // term, without a sign. Two terms share a byte if they fit.
  struct Format {
    int64_t width;
    int64_t depth;
    int64_t block_depth;
    bool is_palette;
    bool shares_bytes;
    bool rounds_to_fp16;
    int64_t header_bytes;
    int64_t panel_bytes;
  };

 private:
  void pack_header(const CodedMatrix& matrix, int64_t first_column, void* panel) const;

  int64_t columns_;
  Format format_;
};

}  // namespace milrun::tuned
