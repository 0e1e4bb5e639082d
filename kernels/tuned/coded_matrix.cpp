#include "kernels/tuned/coded_matrix.h"

#include "kernels/tuned/convert.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/coded_matrix.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

void look_up_row(const CodedMatrix& matrix, const uint8_t* codes, const float* table, float* y) {
  const int64_t block_depth = matrix.table_block.depth;
  const int64_t entries = matrix.entries();
  with_table_size(entries, [&](auto size) MILRUN_INLINE_LAMBDA {
    for (int64_t first = 0; first < matrix.depth; first += block_depth, table += entries) {
      for_each_vector<float>(first, first + block_depth, [=](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
        extent.store(look_up<decltype(size)::value>(table, load_widened(Tag<int32_t>(), codes + k, extent)), y + k);
      });
    }
  });
}

// `value(k, extent)` loads what is to be scaled.
template <class Value>
HWY_INLINE void scale_row(const CodedMatrix& matrix, const float* scales, const float* offsets, const Value& value,
                          float* y) {
  const Tag<float> d;
  const int64_t depth = matrix.depth;
  const int64_t block_depth = matrix.scale_block.depth;
  const bool rounds = matrix.rounds_to_fp16;
  if (block_depth == 1) {
    return for_each_vector<float>(0, depth, [=](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
      extent.store(scaled(value(k, extent), hn::LoadU(d, scales + k), hn::LoadU(d, offsets + k), rounds), y + k);
    });
  }
  for (int64_t first = 0; first < depth; first += block_depth, ++scales, ++offsets) {
    const Floats scale = hn::Set(d, *scales);
    const Floats offset = hn::Set(d, *offsets);
    for_each_vector<float>(first, first + block_depth, [=](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
      extent.store(scaled(value(k, extent), scale, offset, rounds), y + k);
    });
  }
}

}  // namespace

void decode_some_rows(const CodedMatrix& matrix, int64_t first, int64_t last, float* y, int64_t stride) {
  const int64_t depth = matrix.depth;
  const int64_t entries_per_row = matrix.tables ? depth / matrix.table_block.depth * matrix.entries() : 0;
  const int64_t scales_per_row = matrix.scales ? depth / matrix.scale_block.depth : 0;
  const RowValues tables(matrix.tables, matrix.table_block.rows, entries_per_row, first, last);
  const RowValues scales(matrix.scales, matrix.scale_block.rows, scales_per_row, first, last);
  const RowValues offsets(matrix.offsets, matrix.scale_block.rows, scales_per_row, first, last);
  const Unpacker unpack(matrix.codes);
  const Scratch room(depth + Unpacker::kSpareBytes);
  const Codes sign = hn::Set(Tag<int32_t>(), sign_bit(matrix.codes.dtype));
  for (int64_t row = first; row < last; ++row, y += stride) {
    const uint8_t* codes = is_float(matrix.codes.dtype) ? nullptr : unpack(row * depth, depth, room.data<uint8_t>());
    if (codes != nullptr && !matrix.tables) {
      const auto code = [=](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
        const Codes bits = load_widened(Tag<int32_t>(), codes + k, extent);
        return hn::ConvertTo(Tag<float>(), hn::Sub(hn::Xor(bits, sign), sign));
      };
      scale_row(matrix, scales.of(row), offsets.of(row), code, y);
      continue;
    }
    if (matrix.tables) {
      look_up_row(matrix, codes, tables.of(row), y);
    } else {
      widen_stored(matrix.codes, row * depth, depth, y);
    }
    const auto unscaled = [=](int64_t k, auto extent) MILRUN_INLINE_LAMBDA { return extent.load(Tag<float>(), y + k); };
    if (matrix.scales) scale_row(matrix, scales.of(row), offsets.of(row), unscaled, y);
  }
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(decode_some_rows);

bool is_small_integer(const ref::StoredIn& values) { return is_integer(values.dtype) && bit_width(values.dtype) <= 8; }

bool is_aligned_float(const ref::StoredIn& values) {
  return (values.dtype == kFp16 || values.dtype == kFp32) &&
         reinterpret_cast<uintptr_t>(values.data) % byte_size(values.dtype, 1) == 0;
}

}  // namespace

bool is_decodable(const CodedMatrix& matrix) {
  const ref::StoredIn& values = matrix.tables ? *matrix.tables : matrix.codes;
  if (!is_small_integer(values) && !is_aligned_float(values)) return false;
  if (matrix.tables && !is_small_integer(matrix.codes)) return false;
  if (!matrix.scales) return matrix.tables.has_value();
  if (matrix.offsets && !(is_small_integer(*matrix.offsets) && is_small_integer(values))) return false;
  // A product with more than 24 bits would be rounded twice on its way to fp16.
  const bool rounds_twice = matrix.rounds_to_fp16 && (values.dtype == kFp32 || matrix.scales->dtype == kFp32);
  return is_aligned_float(*matrix.scales) && !rounds_twice;
}

bool can_overflow(const CodedMatrix& matrix) {
  if (!matrix.scales || !matrix.rounds_to_fp16) return false;
  const auto* scales = static_cast<const uint16_t*>(matrix.scales->data);
  int largest_bits = 0;
#pragma omp simd reduction(max : largest_bits)
  for (int64_t i = 0; i < matrix.scales->count; ++i) largest_bits = std::max(largest_bits, scales[i] & 0x7FFF);
  constexpr double kFarthestCode = 255 + 128;  // From its offset.
  return !(from_fp16_bits(largest_bits) * kFarthestCode <= highest_value(kFp16));
}

void decode_rows(const CodedMatrix& matrix, int64_t first, int64_t last, float* y, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(decode_some_rows)(matrix, first, last, y, stride);
}

void decode(const CodedMatrix& matrix, void* y, DType dtype) {
  const int64_t depth = matrix.depth;
  const int64_t step = grain_of(depth, 4096);
  parallel_for(matrix.rows, grain_of(depth), [&](int64_t begin, int64_t end) {
    const Scratch wide(byte_size(kFp32, step * depth));
    for (int64_t first = begin; first < end; first += step) {
      const int64_t last = std::min(first + step, end);
      void* rows = skip_bytes(y, byte_size(dtype, first * depth));
      decode_rows(matrix, first, last, dtype == kFp32 ? static_cast<float*>(rows) : wide.data<float>(), depth);
      if (dtype != kFp32) convert(wide.data(), kFp32, rows, dtype, (last - first) * depth);
    }
  });
}

}  // namespace milrun::tuned
#endif
