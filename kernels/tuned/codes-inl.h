// The steps from a code to a weight. Included once per SIMD target, hence the guard that toggles.
#if defined(MILRUN_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_CODES_INL_H
#undef MILRUN_CODES_INL_H
#else
#define MILRUN_CODES_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/tuned/coded_matrix.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {

using Floats = Vector<float>;
using Codes = Vector<int32_t>;

// With this bit flipped, a signed code counts up from its lowest value.
inline int sign_bit(DType dtype) { return is_signed_integer(dtype) ? 1 << (bit_width(dtype) - 1) : 0; }

// Gives codes of any width a byte each.
class Unpacker {
 public:
  // What `operator()` may write beyond the codes that it is asked for.
  static constexpr int64_t kSpareBytes = 128;

  explicit Unpacker(const ref::StoredIn& codes)
      : bytes_(static_cast<const uint8_t*>(codes.data)),
        bits_(bit_width(codes.dtype)),
        size_bytes_(byte_size(codes.dtype, codes.count)) {
    if (bits_ >= 8) return;
    for (int i = 0; i < kLanes<uint32_t>; ++i) words_[i] = i / 4 * bits_ / 2 + i % 4;
    for (int i = 0; i < kVectorBytes; ++i) {
      places_[i] = std::min(i / 16 * bits_ % 2 * 2 + i / 8 % 2 * bits_ + i % 8, 15);
    }
  }

  // Returns where the codes from `first` on then are: in `room`, unless they are stored that way.
  const uint8_t* operator()(int64_t first, int64_t count, uint8_t* room) const {
    if (bits_ == 8) return bytes_ + first;
    const Tag<uint8_t> d;
    const auto words = hn::SetTableIndices(Tag<uint32_t>(), words_);
    const auto places = hn::LoadU(d, places_);
    const int bits = bits_;
    int64_t byte = first / 8 * bits;
    for (int64_t i = 0; i < first % 8 + count; i += kVectorBytes, byte += kVectorBytes / 8 * bits) {
      const auto packed = byte + kVectorBytes <= size_bytes_
                              ? hn::LoadU(d, bytes_ + byte)
                              : Part{static_cast<size_t>(size_bytes_ - byte)}.load(d, bytes_ + byte);
      // Eight codes go to each 64-bit lane, where they are moved apart by halves.
      const auto near = hn::BitCast(d, hn::TableLookupLanes(hn::BitCast(Tag<uint32_t>(), packed), words));
      auto lanes = hn::BitCast(Tag<uint64_t>(), hn::TableLookupBytes(near, places));
      lanes = spread(lanes, 4 * bits, 32, 1);
      lanes = spread(lanes, 2 * bits, 16, 0x0000'0001'0000'0001);
      lanes = spread(lanes, bits, 8, 0x0001'0001'0001'0001);
      hn::StoreU(hn::BitCast(d, lanes), d, room + i);
    }
    return room + first % 8;
  }

 private:
  static constexpr int kVectorBytes = kLanes<uint8_t>;

  // Two fields of `width` bits start at each bit of `starts`. This moves the second to `distance` from the first.
  static HWY_INLINE Vector<uint64_t> spread(Vector<uint64_t> v, int width, int distance, uint64_t starts) {
    const uint64_t fields = (starts << width) - starts;
    return hn::OrAnd(hn::And(v, hn::Set(Tag<uint64_t>(), fields)), hn::ShiftLeftSame(v, distance - width),
                     hn::Set(Tag<uint64_t>(), fields << distance));
  }

  const uint8_t* bytes_;
  int bits_;
  int64_t size_bytes_;
  int32_t words_[kLanes<uint32_t>] = {};
  uint8_t places_[kVectorBytes] = {};
};

// Some of the scales, offsets or table entries, as floats. A lone one stands for all.
inline void widen_stored(const ref::StoredIn& all, int64_t first, int64_t count, float* y) {
  const Tag<float> d;
  if (all.count == 1) {
    std::fill_n(y, count, static_cast<float>(all[0]));
  } else if (all.dtype == kFp32) {
    std::memcpy(y, static_cast<const float*>(all.data) + first, count * sizeof(float));
  } else if (all.dtype == kFp16) {
    const auto* halves = static_cast<const hwy::float16_t*>(all.data) + first;
    for_each_vector<float>(0, count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      extent.store(load_widened(d, halves + i, extent), y + i);
    });
  } else {
    const Scratch room(count + Unpacker::kSpareBytes);
    const uint8_t* codes = Unpacker(all)(first, count, room.data<uint8_t>());
    const Codes sign = hn::Set(Tag<int32_t>(), sign_bit(all.dtype));
    for_each_vector<float>(0, count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      const Codes code = hn::Sub(hn::Xor(load_widened(Tag<int32_t>(), codes + i, extent), sign), sign);
      extent.store(hn::ConvertTo(d, code), y + i);
    });
  }
}

// The tables, scales or offsets of the rows [first, last), as floats. Each row has `per_row`; absent ones are 0.
class RowValues {
 public:
  RowValues(const std::optional<ref::StoredIn>& all, int64_t block_rows, int64_t per_row, int64_t first, int64_t last)
      : block_rows_(block_rows),
        per_row_(per_row),
        first_(first / block_rows * per_row),
        count_(ceil_div(last, block_rows) * per_row - first_),
        values_((count_ + kSpare) * sizeof(float)) {
    if (all) widen_stored(*all, first_, count_, data());
    std::fill(data() + (all ? count_ : 0), data() + count_ + kSpare, 0.0F);
  }

  float* data() const { return values_.data<float>(); }
  int64_t count() const { return count_; }
  int64_t start_of(int64_t row) const { return (block_rows_ == 1 ? row : row / block_rows_) * per_row_ - first_; }
  const float* of(int64_t row) const { return data() + start_of(row); }

 private:
  static constexpr int64_t kSpare = 16;  // Vectors may be read past the end.

  int64_t block_rows_;
  int64_t per_row_;
  int64_t first_;
  int64_t count_;
  Scratch values_;
};

// table[index % kEntries]
template <int kEntries>
HWY_INLINE Floats look_up(const float* table, Codes index) {
  const Tag<float> d;
  const Tag<int32_t> integers;
#if HWY_TARGET == HWY_AVX3
  // Its shuffles ignore an index's other bits, and even eight of them are faster than a gather.
  const hn::Indices512<float> lanes{index.raw};
  if constexpr (kEntries == 16) {
    return hn::TableLookupLanes(hn::LoadU(d, table), lanes);
  } else if constexpr (kEntries == 32) {
    return hn::TwoTablesLookupLanes(d, hn::LoadU(d, table), hn::LoadU(d, table + 16), lanes);
  } else {
    return hn::IfThenElse(hn::RebindMask(d, hn::TestBit(index, hn::Set(integers, kEntries / 2))),
                          look_up<kEntries / 2>(table + kEntries / 2, index), look_up<kEntries / 2>(table, index));
  }
#else
  index = hn::And(index, hn::Set(integers, kEntries - 1));
  if constexpr (kEntries == 2 * kLanes<float>) {
    return hn::TwoTablesLookupLanes(d, hn::LoadU(d, table), hn::LoadU(d, table + kLanes<float>),
                                    hn::IndicesFromVec(d, index));
  } else {
    return hn::GatherIndex(d, table, index);
  }
#endif
}

#if HWY_TARGET == HWY_AVX2
// AVX2 looks floats up slowly, and bytes fast. So a table of 16 weights that fp16 holds is kept as their low and their
// high bytes.
struct alignas(32) ByteTable {
  HWY_INLINE void fill(Floats lower, Floats upper) {
    const hn::Full128<hwy::float16_t> halves;
    const hn::Full128<uint8_t> d;
    const auto first = hn::BitCast(d, hn::DemoteTo(halves, lower));
    const auto second = hn::BitCast(d, hn::DemoteTo(halves, upper));
    hn::Store(hn::ConcatEven(d, second, first), d, low);
    hn::Store(hn::ConcatOdd(d, second, first), d, high);
  }
  // The weights of codes 0 to 7, 16 to 23, 8 to 15 and 24 to 31.
  HWY_INLINE std::array<Floats, 4> look_up(Vector<uint8_t> codes) const {
    const Tag<uint8_t> bytes;
    const auto lows = hn::TableLookupBytes(hn::LoadDup128(bytes, low), codes);
    const auto highs = hn::TableLookupBytes(hn::LoadDup128(bytes, high), codes);
    // Through memory, which widens the upper halves for less than a shuffle does.
    HWY_ALIGN hwy::float16_t halves[4 * kLanes<float>];
    hn::Store(hn::InterleaveLower(bytes, lows, highs), bytes, reinterpret_cast<uint8_t*>(halves));
    hn::Store(hn::InterleaveUpper(bytes, lows, highs), bytes, reinterpret_cast<uint8_t*>(halves + 2 * kLanes<float>));
    asm("" : "+m"(halves));
    std::array<Floats, 4> weights;
    MILRUN_UNROLL for (int v = 0; v < 4; ++v) weights[v] = load_widened(Tag<float>(), halves + v * kLanes<float>);
    return weights;
  }

  uint8_t low[16];
  uint8_t high[16];
};
#endif

// Calls `body` with the size of `look_up` that serves so many entries.
template <class Body>
HWY_INLINE void with_table_size(int64_t entries, const Body& body) {
  if (entries <= 16) return body(std::integral_constant<int, 16>());
  if (entries <= 64) return body(std::integral_constant<int, 64>());
  body(std::integral_constant<int, 256>());
}

HWY_INLINE Floats scaled(Floats value, Floats scale, Floats offset, bool rounds_to_fp16) {
  const Floats product = hn::Mul(hn::Sub(value, offset), scale);
  return rounds_to_fp16 ? round_to_fp16(product) : product;
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
