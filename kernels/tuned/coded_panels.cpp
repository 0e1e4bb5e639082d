#include "kernels/tuned/coded_matrix.h"
#include "kernels/tuned/copy.h"
#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/coded_panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

constexpr int64_t kWidth = 2 * kLanes<float>;

// Of elements of 4 bytes, from [rows, length] to [length, kWidth].
void transpose_into_panel(const void* source, int64_t rows, int64_t length, int64_t stride, void* panel) {
  ViewCopy({length, rows}, {{1, stride}}, {{kWidth, 1}}, 4)(source, panel);
}

void transpose_weights(const CodedMatrix& matrix, int64_t first, int64_t count, float* panel) {
  // Rows that are a multiple of 4 KiB apart would share a few sets of the cache.
  const int64_t stride = round_up(matrix.depth, 32) + 16;
  const Scratch rows(byte_size(kFp32, count * stride));
  decode_rows(matrix, first, first + count, rows.data<float>(), stride);
  if (count < kWidth) std::fill_n(panel, matrix.depth * kWidth, 0.0F);
  transpose_into_panel(rows.data(), count, matrix.depth, stride, panel);
}

// Whether a word of codes lies in one block, and the lanes of a vector share a table.
bool can_transpose_codes(const CodedMatrix& matrix) {
  if (is_float(matrix.codes.dtype) || matrix.depth % 8 != 0) return false;
  if (matrix.scales && matrix.scale_block.depth % 8 != 0) return false;
  const auto [rows, depth] = matrix.table_block;
  return !matrix.tables || (depth == matrix.depth && (rows == matrix.rows || rows % kLanes<float> == 0));
}

// `words` is [depth * kBits / 32, kWidth], and `value(half, codes)` gives what is to be scaled.
template <int kBits, bool kScales, class Value>
HWY_INLINE void decode_words(const CodedMatrix& matrix, int64_t first, const int32_t* words, const Value& value,
                             float* panel) {
  const Tag<float> d;
  const int64_t block_depth = kScales ? matrix.scale_block.depth : matrix.depth;
  const int64_t blocks = matrix.depth / block_depth;
  const RowValues scales(matrix.scales, matrix.scale_block.rows, blocks, first, first + kWidth);
  const RowValues offsets(matrix.offsets, matrix.scale_block.rows, blocks, first, first + kWidth);
  HWY_ALIGN int32_t starts[kWidth];
  for (int64_t i = 0; i < kWidth; ++i) starts[i] = static_cast<int32_t>(scales.start_of(first + i));
  const bool rounds = matrix.rounds_to_fp16;
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t half = 0; half < 2; ++half) {
      const Codes places = hn::Load(Tag<int32_t>(), starts + half * kLanes<float>);
      const Floats scale = hn::GatherIndex(d, scales.data() + block, places);
      const Floats offset = matrix.offsets ? hn::GatherIndex(d, offsets.data() + block, places) : hn::Zero(d);
      for (int64_t k = block * block_depth; k < (block + 1) * block_depth; k += 32 / kBits) {
        Codes codes = hn::LoadU(Tag<int32_t>(), words + (k >> (kBits == 4 ? 3 : 2)) * kWidth + half * kLanes<float>);
        MILRUN_UNROLL for (int i = 0; i < 32 / kBits; ++i) {
          const Floats unscaled = value(half, codes);
          hn::StoreU(kScales ? scaled(unscaled, scale, offset, rounds) : unscaled, d,
                     panel + (k + i) * kWidth + half * kLanes<float>);
          codes = hn::ShiftRight<kBits>(codes);
        }
      }
    }
  }
}

template <int kBits, int kEntries>
void look_up_words(const CodedMatrix& matrix, int64_t first, const int32_t* words, float* panel) {
  const RowValues tables(matrix.tables, matrix.table_block.rows, matrix.entries(), first, first + kWidth);
  const float* halves[] = {tables.of(first), tables.of(first + kLanes<float>)};
  const auto entry = [&](int64_t half, Codes codes)
                         MILRUN_INLINE_LAMBDA { return look_up<kEntries>(halves[half], codes); };
  if (matrix.scales) return decode_words<kBits, true>(matrix, first, words, entry, panel);
  decode_words<kBits, false>(matrix, first, words, entry, panel);
}

template <int kBits>
void scale_words(const CodedMatrix& matrix, int64_t first, const int32_t* words, float* panel) {
  const Codes mask = hn::Set(Tag<int32_t>(), (1 << kBits) - 1);
  const Codes sign = hn::Set(Tag<int32_t>(), sign_bit(matrix.codes.dtype));
  const auto code = [&](int64_t, Codes codes) MILRUN_INLINE_LAMBDA {
    return hn::ConvertTo(Tag<float>(), hn::Sub(hn::Xor(hn::And(codes, mask), sign), sign));
  };
  decode_words<kBits, true>(matrix, first, words, code, panel);
}

// Words of four or eight codes are that much less to move than the weights.
void transpose_codes(const CodedMatrix& matrix, int64_t first, float* panel) {
  const bool has_nibbles = bit_width(matrix.codes.dtype) == 4;
  const int64_t length = matrix.depth / (has_nibbles ? 8 : 4);
  const int64_t count = kWidth * matrix.depth;
  const Scratch near(count + Unpacker::kSpareBytes);
  // Memory gives them much faster in their own order than a transpose would ask for them.
  if (const DType dtype = matrix.codes.dtype; bit_width(dtype) % 4 == 0) {
    std::memcpy(near.data(), skip_bytes(matrix.codes.data, byte_size(dtype, first * matrix.depth)),
                byte_size(dtype, count));
  } else {
    const Unpacker unpack(matrix.codes);
    unpack(first * matrix.depth, count, near.data<uint8_t>());
  }
  const Scratch room(byte_size(kInt32, length * kWidth));
  auto* words = room.data<int32_t>();
  transpose_into_panel(near.data(), kWidth, length, length, words);
  if (!matrix.tables) return (has_nibbles ? scale_words<4> : scale_words<8>)(matrix, first, words, panel);
  if (has_nibbles) return look_up_words<4, 16>(matrix, first, words, panel);
  with_table_size(matrix.entries(), [&](auto size) MILRUN_INLINE_LAMBDA {
    look_up_words<8, decltype(size)::value>(matrix, first, words, panel);
  });
}

}  // namespace

void decode_into_panels(const CodedMatrix& matrix, int64_t first, int64_t last, float* panels) {
  for (; first < last; first += kWidth, panels += matrix.depth * kWidth) {
    if (first + kWidth <= last && can_transpose_codes(matrix)) {
      transpose_codes(matrix, first, panels);
    } else {
      transpose_weights(matrix, first, std::min(kWidth, last - first), panels);
    }
  }
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(decode_into_panels);

void decode_panels(const CodedMatrix& matrix, int64_t first, int64_t last, float* panels) {
  HWY_DYNAMIC_DISPATCH(decode_into_panels)(matrix, first, last, panels);
}

}  // namespace milrun::tuned
#endif
