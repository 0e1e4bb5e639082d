#include "kernels/tuned/coded_panels.h"

#include <cmath>
#include <cstring>

#include "kernels/tuned/product_tile.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/coded_panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Format = CodedPanels::Format;
using V = Vector<float>;
using Bytes = hn::Rebind<uint8_t, Tag<float>>;
constexpr int64_t kWidth = 2 * kLanes<float>;

// Calls `visit(k, left, right)` with the two vectors of each term in [first, last). `decode(half, codes)` makes one
// from what `load(address)` gave.
template <class Load, class Decode, class Visit>
HWY_INLINE void decode_run(const Format& format, const uint8_t* codes, int64_t first, int64_t last, const Load& load,
                           const Decode& decode, const Visit& visit) {
  constexpr int kAheadBytes = 2048;
  if (!format.shares_bytes) {
    for (int64_t k = first; k < last; ++k) {
      __builtin_prefetch(displaced(codes, k * kWidth + kAheadBytes));
      visit(k, decode(0, load(codes + k * kWidth)), decode(1, load(codes + k * kWidth + kLanes<float>)));
    }
    return;
  }
  for (int64_t k = first; k < last; k += 2, codes += kWidth) {
    const auto left = load(codes + first / 2 * kWidth);
    const auto right = load(codes + first / 2 * kWidth + kLanes<float>);
    const auto nibble = hn::Set(hn::DFromV<decltype(left)>(), 15);
    visit(k, decode(0, hn::And(left, nibble)), decode(1, hn::And(right, nibble)));
    visit(k + 1, decode(0, hn::ShiftRight<4>(left)), decode(1, hn::ShiftRight<4>(right)));
  }
}

template <class Visit>
HWY_INLINE void for_each_term(const Format& format, const uint8_t* panel, int64_t first, int64_t last,
                              const Visit& visit) {
  const Tag<float> d;
  const uint8_t* codes = panel + format.header_bytes;
  if (format.is_palette) {
    // The table holds the low bytes of its fp16 entries, then the high ones.
    const auto low = hn::LoadU(hn::Full128<uint8_t>(), panel);
    const auto high = hn::LoadU(hn::Full128<uint8_t>(), panel + 16);
    const auto look_up = [&](int, hn::Vec<Bytes> index) MILRUN_INLINE_LAMBDA {
      const hn::Rebind<uint16_t, Tag<float>> words;
      const auto bits = hn::Or(hn::PromoteTo(words, hn::TableLookupBytes(low, index)),
                               hn::ShiftLeft<8>(hn::PromoteTo(words, hn::TableLookupBytes(high, index))));
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), bits));
    };
    const auto load = [](const uint8_t* from) MILRUN_INLINE_LAMBDA { return hn::LoadU(Bytes(), from); };
    return decode_run(format, codes, first, last, load, look_up, visit);
  }
  const hn::RebindToSigned<Tag<float>> integers;
  const auto load = [&](const uint8_t* from) MILRUN_INLINE_LAMBDA { return load_widened(integers, from); };
  for (int64_t block = first / format.block_depth; first < last; first = ++block * format.block_depth) {
    const float* header = reinterpret_cast<const float*>(panel) + 2 * block * kWidth;
    const V scales[] = {hn::LoadU(d, header), hn::LoadU(d, header + kLanes<float>)};
    const V offsets[] = {hn::LoadU(d, header + kWidth), hn::LoadU(d, header + kWidth + kLanes<float>)};
    const auto scale = [&](int half, Vector<int32_t> code) MILRUN_INLINE_LAMBDA {
      const V weight = hn::Mul(hn::Sub(hn::ConvertTo(d, code), offsets[half]), scales[half]);
      return format.rounds_to_fp16 ? round_to_fp16(weight) : weight;
    };
    decode_run(format, codes, first, std::min(last, (block + 1) * format.block_depth), load, scale, visit);
  }
}

}  // namespace

void expand_panel(const Format& given, const uint8_t* panel, float* weights) {
  const Format format = given;
  for_each_term(format, panel, 0, format.depth, [&](int64_t k, V left, V right) MILRUN_INLINE_LAMBDA {
    hn::StoreU(left, Tag<float>(), weights + k * kWidth);
    hn::StoreU(right, Tag<float>(), weights + k * kWidth + kLanes<float>);
  });
}

void sum_panel(const Format& given, const uint8_t* panel, int64_t first, int64_t last, const float* x, float* sums) {
  const Format format = given;
  const Tag<float> d;
  V left_sum = hn::Zero(d);
  V right_sum = hn::Zero(d);
  for_each_term(format, panel, first, last, [&](int64_t k, V left, V right) MILRUN_INLINE_LAMBDA {
    left_sum = hn::MulAdd(hn::Set(d, x[k]), left, left_sum);
    right_sum = hn::MulAdd(hn::Set(d, x[k]), right, right_sum);
  });
  hn::StoreU(left_sum, d, sums);
  hn::StoreU(right_sum, d, sums + kLanes<float>);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(expand_panel);
HWY_EXPORT(sum_panel);

constexpr int64_t kMostEntries = 16;

int64_t panel_width() { return tile_kernel(kFp32, kFp32).panel_width; }

// What is added to a code so that it has no sign.
int code_bias(const CodedMatrix& matrix) { return -static_cast<int>(lowest_value(matrix.codes.dtype)); }

CodedPanels::Format format_of(const CodedMatrix& matrix) {
  const auto& [shape, grid] = matrix.blocking;
  CodedPanels::Format format{panel_width(), shape[1], shape[1] / grid[1], matrix.tables.has_value()};
  format.shares_bytes = bit_width(matrix.codes.dtype) <= 4 && format.block_depth % 2 == 0;
  format.rounds_to_fp16 = matrix.rounds_to_fp16;
  format.header_bytes = format.is_palette ? 2 * kMostEntries : byte_size(kFp32, 2 * grid[1] * format.width);
  format.panel_bytes = round_up(format.header_bytes + format.depth * format.width / (format.shares_bytes ? 2 : 1), 64);
  return format;
}

}  // namespace

bool CodedPanels::covers(const CodedMatrix& matrix) {
  const auto& [shape, grid] = matrix.blocking;
  if (shape.rank() != 2 || shape.count() == 0 || !is_integer(matrix.codes.dtype)) return false;
  if (!matrix.tables) return shape[1] / grid[1] >= 16 && (!matrix.offsets || is_integer(matrix.offsets->dtype));
  const ref::StoredIn& tables = *matrix.tables;
  for (int64_t i = 0; i < tables.count; ++i) {
    if (!std::isfinite(tables[i])) return false;
  }
  return tables.dtype == kFp16 && bit_width(matrix.codes.dtype) <= 4 && grid[1] == 1 &&
         (grid[0] == 1 || shape[0] / grid[0] % panel_width() == 0);
}

CodedPanels::CodedPanels(const CodedMatrix& matrix) : columns_(matrix.blocking.shape[0]), format_(format_of(matrix)) {}

void CodedPanels::pack_header(const CodedMatrix& matrix, int64_t first_column, void* panel) const {
  const Shape& grid = matrix.blocking.grid;
  const int64_t block_columns = columns_ / grid[0];
  if (matrix.tables) {
    const int64_t entries = matrix.tables->count / grid[0];
    const auto* table = static_cast<const uint8_t*>(matrix.tables->data) + 2 * entries * (first_column / block_columns);
    for (int64_t i = 0; i < 2 * entries; ++i) static_cast<uint8_t*>(panel)[i % 2 * kMostEntries + i / 2] = table[i];
    return;
  }
  for (int64_t lane = 0; lane < std::min(format_.width, columns_ - first_column); ++lane) {
    for (int64_t block = 0; block < grid[1]; ++block) {
      const auto of_block = [&](const ref::StoredIn& all) {
        return static_cast<float>(all[all.count == 1 ? 0 : (first_column + lane) / block_columns * grid[1] + block]);
      };
      float* scale = static_cast<float*>(panel) + 2 * block * format_.width + lane;
      scale[0] = of_block(*matrix.scales);
      scale[format_.width] = (matrix.offsets ? of_block(*matrix.offsets) : 0) + static_cast<float>(code_bias(matrix));
    }
  }
}

void CodedPanels::pack(const CodedMatrix& matrix, int64_t first_panel, int64_t last_panel, void* packed) const {
  const Format format = format_;
  const int64_t bits = bit_width(matrix.codes.dtype);
  const int sign_bit = code_bias(matrix);
  const int sharing = format.shares_bytes ? 1 : 0;
  const auto* source = static_cast<const uint8_t*>(matrix.codes.data);
  parallel_for(last_panel - first_panel, grain_of(format.panel_bytes), [=, this, &matrix](int64_t begin, int64_t end) {
    for (int64_t n = first_panel + begin; n < first_panel + end; ++n) {
      auto* panel = static_cast<uint8_t*>(skip_bytes(packed, n * format.panel_bytes));
      std::memset(panel, 0, format.panel_bytes);
      pack_header(matrix, n * format.width, panel);
      for (int64_t lane = 0; lane < std::min(format.width, columns_ - n * format.width); ++lane) {
        int64_t bit = (n * format.width + lane) * format.depth * bits;
        for (int64_t k = 0; k < format.depth; ++k, bit += bits) {
          const int window = source[bit >> 3] | source[(bit + bits - 1) >> 3] << 8;
          const int code = ((window >> (bit & 7)) & ((1 << bits) - 1)) ^ sign_bit;
          panel[format.header_bytes + (k >> sharing) * format.width + lane] |= code << 4 * (k & sharing);
        }
      }
    }
  });
}

void CodedPanels::expand(const void* packed, int64_t first, int64_t last, float* panels) const {
  for (int64_t column = first; column < last; column += format_.width) {
    const auto* panel = static_cast<const uint8_t*>(packed) + column / format_.width * format_.panel_bytes;
    HWY_DYNAMIC_DISPATCH(expand_panel)(format_, panel, panels + (column - first) * format_.depth);
  }
}

void CodedPanels::multiply_row(const void* packed, int64_t first, int64_t last, const float* x, int64_t slab_depth,
                               const float* bias, float* y) const {
  const Scratch scratch(byte_size(kFp32, format_.width));
  auto* sums = scratch.data<float>();
  for (int64_t column = first; column < last; column += format_.width) {
    const auto* panel = static_cast<const uint8_t*>(packed) + column / format_.width * format_.panel_bytes;
    for (int64_t term = 0; term < format_.depth; term += slab_depth) {
      HWY_DYNAMIC_DISPATCH(sum_panel)(format_, panel, term, std::min(term + slab_depth, format_.depth), x, sums);
      const float* addend = term > 0 ? y : bias;
      for (int64_t i = column; i < std::min(column + format_.width, last); ++i)
        y[i] = addend != nullptr ? sums[i - column] + addend[i] : sums[i - column];
    }
  }
}

}  // namespace milrun::tuned
#endif
