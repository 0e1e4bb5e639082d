#include <array>
#include <bit>
#include <memory>

#include "kernels/tuned/coded_matrix.h"
#include "kernels/tuned/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/coded_product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/codes-inl.h"
#include "kernels/tuned/lane_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

constexpr int64_t kStep = 2 * kLanes<float>;  // Terms.
constexpr int kGroup = 4;                     // Rows of the matrix that are summed side by side.
constexpr int64_t kChunk = 64;                // Rows whose scales are widened together.

struct Job {
  const CodedMatrix& matrix;
  int64_t padded_depth;
  const float* x;  // [rows, padded_depth], in the order in which the codes are read.
  const float* bias;
  std::span<float* const> y;
  const void* scale_tables = nullptr;  // For `ByTableOfScale`. One for all rows spares registers.
};

// --- How the two vectors of a step are read.

// The even terms, then the odd ones. The bits above a code are not cleared.
struct Nibbles {
  static constexpr int kSteps = 1;
  static constexpr int64_t kStepBytes = kStep / 2;
  static HWY_INLINE std::array<Codes, 2> load(const uint8_t* from) {
    const Codes both = load_widened(Tag<int32_t>(), from);
    return {both, hn::ShiftRight<4>(both)};
  }
};

template <class Byte>
struct BytesOf {
  static constexpr int kSteps = 1;
  static constexpr int64_t kStepBytes = kStep;
  static HWY_INLINE std::array<Codes, 2> load(const uint8_t* from) {
    const auto* codes = reinterpret_cast<const Byte*>(from);
    return {load_widened(Tag<int32_t>(), codes), load_widened(Tag<int32_t>(), codes + kLanes<float>)};
  }
};
using Bytes = BytesOf<uint8_t>;

struct Decoded {
  static constexpr int kSteps = 1;
  static constexpr int64_t kStepBytes = kStep * sizeof(float);
  static HWY_INLINE std::array<Floats, 2> load(const uint8_t* from) {
    const auto* weights = reinterpret_cast<const float*>(from);
    return {hn::LoadU(Tag<float>(), weights), hn::LoadU(Tag<float>(), weights + kLanes<float>)};
  }
};

// --- How one row of the matrix turns what was read into weights. `in_block` gives the function for one block.

struct AsItIs {
  HWY_INLINE AsItIs in_block(const Job& /*job*/, int64_t /*block*/) const { return {}; }
  HWY_INLINE Floats operator()(Floats weights) const { return weights; }
};

template <int kEntries>
struct ByTable {
  HWY_INLINE ByTable in_block(const Job& /*job*/, int64_t /*block*/) const { return *this; }
  HWY_INLINE Floats operator()(Codes codes) const { return look_up<kEntries>(table, codes); }
  const float* table;
};

// An int4 block with an fp16 scale is a palette that depends on the scale alone. Loading it is cheaper than rounding.
struct ByTableOfScale {
  HWY_INLINE ByTable<16> in_block(const Job& job, int64_t block) const {
    return {static_cast<const float*>(job.scale_tables) + 16 * size_t{scale_bits[block]}};
  }
  const uint16_t* scale_bits;
};

// The tables of all 65,536 scales. A model's scales are alike, so only a small part is ever in the cache.
template <bool kRoundsToFp16>
const float* tables_of_scales() {
  struct alignas(64) Table {
    float entries[16];
  };
  static const auto tables = []() HWY_ATTR {
    constexpr Table kCodes{{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1}};
    const Tag<float> d;
    auto made = std::make_unique_for_overwrite<Table[]>(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) {
      const Floats scale = hn::Set(d, from_fp16_bits(bits));
      for (int i = 0; i < 16; i += kLanes<float>) {
        hn::StoreU(scaled(hn::LoadU(d, kCodes.entries + i), scale, hn::Zero(d), kRoundsToFp16), d,
                   made[bits].entries + i);
      }
    }
    return made;
  }();
  return reinterpret_cast<const float*>(tables.get());
}

#if HWY_TARGET == HWY_AVX2
// A byte for each: the even terms in the lower half, and the odd ones in the upper.
struct NibblesOfTwoSteps {
  static constexpr int kSteps = 2;
  static constexpr int64_t kStepBytes = Nibbles::kStepBytes;
  static HWY_INLINE Vector<uint8_t> load(const uint8_t* from) {
    const Tag<uint8_t> d;
    const Tag<uint32_t> words;
    const auto shifted =
        hn::Shr(hn::BitCast(words, hn::LoadDup128(d, from)), hn::And(hn::Iota(words, 0), hn::Set(words, 4)));
    return hn::And(hn::BitCast(d, shifted), hn::Set(d, 15));
  }
};

struct ByByteTable {
  HWY_INLINE ByByteTable in_block(const Job& /*job*/, int64_t /*block*/) const { return *this; }
  HWY_INLINE std::array<Floats, 4> operator()(Vector<uint8_t> codes) const { return table->look_up(codes); }
  const ByteTable* table;
};

struct ByByteTableOfScale {
  HWY_INLINE ByByteTable in_block(const Job& job, int64_t block) const {
    return {static_cast<const ByteTable*>(job.scale_tables) + scale_bits[block]};
  }
  const uint16_t* scale_bits;
};

const ByteTable* byte_tables_of_scales() {
  static const auto tables = []() HWY_ATTR {
    const Tag<float> d;
    auto made = std::make_unique_for_overwrite<ByteTable[]>(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) {
      const Floats scale = hn::Set(d, from_fp16_bits(bits));
      made[bits].fill(hn::Mul(hn::Iota(d, 0), scale), hn::Mul(hn::Iota(d, -8), scale));
    }
    return made;
  }();
  return tables.get();
}
#endif

// w * (2^13 + 1), once rounded to fp32, less w * 2^13 is w rounded to fp16's 11 bits (Veltkamp). That costs half of a
// conversion there and back. A subnormal w is a multiple of its scale, and so needs no rounding.
constexpr float kSplitter = 0x1p13;

// With kIsCentred, the codes are int8 and have no offset.
template <int kBits, bool kIsCentred>
struct ByScale {
  struct InBlock {
    HWY_INLINE Floats operator()(Codes codes) const {
      if constexpr (kBits == 4) codes = hn::And(codes, hn::Set(Tag<int32_t>(), 15));
      // Otherwise the code becomes the low bits of a float of 2^23, which the offset includes.
      const Floats steps = kIsCentred ? hn::ConvertTo(Tag<float>(), codes)
                                      : hn::Sub(hn::BitCast(Tag<float>(), hn::Xor(codes, pattern)), offset);
      return hn::NegMulAdd(steps, excess, hn::Mul(steps, factor));
    }
    Codes pattern;
    Floats offset;
    Floats factor;
    Floats excess;
  };

  HWY_INLINE InBlock in_block(const Job& /*job*/, int64_t block) const {
    const Tag<float> d;
    const float* own = terms + 3 * block;
    return {hn::Set(Tag<int32_t>(), pattern), hn::Set(d, own[0]), hn::Set(d, own[1]), hn::Set(d, own[2])};
  }
  int32_t pattern;
  const float* terms;  // The offset, factor and excess of each block.
};

// --- The sums.

template <class Decoder>
struct Group {
  int64_t first;
  int64_t count;  // The others repeat the last.
  int64_t block_steps;
  const uint8_t* codes[kGroup];
  Decoder decoders[kGroup];
  const uint8_t* upcoming;  // Only fetched.
};

template <class Decoder, class Read>
HWY_INLINE auto weights_of(const Decoder& decode, const Read& codes) {
  if constexpr (requires { codes.size(); }) {
    return std::array{decode(codes[0]), decode(codes[1])};
  } else {
    return decode(codes);
  }
}

// Each sum has one vector to itself, so it is the same whichever rows it is taken with.
template <class Reader, int kRows, bool kBlockIsOneStep, class Decoder>
HWY_INLINE void sum_group(const Job& job, const Group<Decoder>& group, int64_t first_row) {
  constexpr int64_t kGroupBytes = kGroup * std::min(Reader::kStepBytes, Bytes::kStepBytes);
  constexpr int kVectors = 2 * Reader::kSteps;
  // Weights that came into the first-level cache early would push the tables out.
  constexpr int kLocality = requires(Decoder each) { each.scale_bits; } ? 2 : 3;
  const Tag<float> d;
  const int64_t depth = job.padded_depth;
  const int64_t block_steps = kBlockIsOneStep ? Reader::kSteps : group.block_steps;
  const float* x = job.x + first_row * depth;
  Floats sums[kRows * kGroup];
  MILRUN_UNROLL for (Floats& sum : sums) sum = hn::Zero(d);
  for (int64_t block = 0, first_step = 0; first_step < depth / kStep; ++block, first_step += block_steps) {
    decltype(group.decoders[0].in_block(job, 0)) decode[kGroup];
    MILRUN_UNROLL for (int n = 0; n < kGroup; ++n) decode[n] = group.decoders[n].in_block(job, block);
    for (int64_t step = first_step; step < first_step + block_steps;
         step += Reader::kSteps, x += Reader::kSteps * kStep) {
      MILRUN_UNROLL for (int64_t line = 0; line < kGroupBytes; line += 64) {
        __builtin_prefetch(displaced(group.upcoming, step * kGroupBytes + line), 0, kLocality);
      }
      MILRUN_UNROLL for (int n = 0; n < kGroup; ++n) {
        const std::array<Floats, kVectors> weights =
            weights_of(decode[n], Reader::load(group.codes[n] + step * Reader::kStepBytes));
        MILRUN_UNROLL for (int v = 0; v < kVectors; ++v) {
          MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
            Floats& sum = sums[r * kGroup + n];
            sum = hn::MulAdd(hn::LoadU(d, x + r * depth + v * kLanes<float>), weights[v], sum);
          }
        }
      }
    }
  }
  const hn::Full128<float> quad;
  MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
    auto totals = sums_of_four(sums + r * kGroup);
    if (job.bias != nullptr) totals = hn::Add(totals, hn::LoadN(quad, job.bias + group.first, group.count));
    hn::StoreN(totals, quad, job.y[first_row + r] + group.first, group.count);
  }
}

// `codes_of(row, n)` and `decoder_of(row, n)` serve a row of the matrix that is the nth of its group.
template <class Reader, class CodesOf, class DecoderOf>
HWY_INLINE void sum_rows(const Job& job, int64_t first, int64_t last, int64_t block_depth, const CodesOf& codes_of,
                         const DecoderOf& decoder_of) {
  constexpr int kMostRows = kIsAvx512 ? 4 : 2;
  constexpr int64_t kAheadBytes = 4096;
  const int64_t row_bits = job.matrix.depth * bit_width(job.matrix.codes.dtype);
  using Decoder = decltype(decoder_of(0, 0));
  Group<Decoder> group{.block_steps = block_depth / kStep};
  for (group.first = first; group.first < last; group.first += kGroup) {
    group.count = std::min<int64_t>(kGroup, last - group.first);
    MILRUN_UNROLL for (int n = 0; n < kGroup; ++n) {
      group.codes[n] = codes_of(std::min(group.first + n, last - 1), n);
      group.decoders[n] = decoder_of(std::min(group.first + n, last - 1), n);
    }
    group.upcoming = displaced(static_cast<const uint8_t*>(job.matrix.codes.data),
                               group.first * row_bits / 8 + std::max(kAheadBytes, kGroup * row_bits / 8));
    int64_t row = 0;
    for (; row + kMostRows <= std::ssize(job.y); row += kMostRows) sum_group<Reader, kMostRows, false>(job, group, row);
    for (; row < std::ssize(job.y); ++row) {
      if constexpr ((kIsAvx512 || Reader::kSteps > 1) && requires(Decoder each) { each.scale_bits; }) {
        if (block_depth == Reader::kSteps * kStep) {
          sum_group<Reader, 1, true>(job, group, row);
          continue;
        }
      }
      sum_group<Reader, 1, false>(job, group, row);
    }
  }
}

template <class Reader, class DecoderOf>
HWY_INLINE void sum_codes(const Job& job, int64_t first, int64_t last, int64_t block_depth,
                          const DecoderOf& decoder_of) {
  const int64_t depth = job.matrix.depth;
  if constexpr (Reader::kStepBytes == Nibbles::kStepBytes) {
    const auto* codes = static_cast<const uint8_t*>(job.matrix.codes.data);
    sum_rows<Reader>(
        job, first, last, block_depth, [&](int64_t row, int) { return codes + row * depth / 2; }, decoder_of);
  } else {
    const Unpacker unpack(job.matrix.codes);
    const int64_t room_bytes = depth + Unpacker::kSpareBytes;
    const Scratch room(kGroup * room_bytes);
    const auto codes_of = [&](int64_t row, int n) MILRUN_INLINE_LAMBDA {
      return unpack(row * depth, depth, room.data<uint8_t>() + n * room_bytes);
    };
    sum_rows<Reader>(job, first, last, block_depth, codes_of, decoder_of);
  }
}

// --- The methods, each for a chunk of rows.

void sum_decoded(const Job& job, int64_t first, int64_t last) {
  const int64_t stride = job.padded_depth;
  const Scratch room(byte_size(kFp32, kGroup * stride));
  auto* rows = room.data<float>();
  for (int n = 0; n < kGroup; ++n) std::fill(rows + n * stride + job.matrix.depth, rows + (n + 1) * stride, 0.0F);
  for (; first < last; first += kGroup) {
    const int64_t end = std::min(first + kGroup, last);
    decode_rows(job.matrix, first, end, rows, stride);
    const auto weights = [&](int64_t row, int) { return reinterpret_cast<uint8_t*>(rows + (row - first) * stride); };
    sum_rows<Decoded>(job, first, end, stride, weights, [](int64_t, int) { return AsItIs(); });
  }
}

template <class Reader, int kEntries>
void sum_by_table(const Job& job, int64_t first, int64_t last) {
  const Tag<float> d;
  const CodedMatrix& matrix = job.matrix;
  const RowValues tables(matrix.tables, matrix.table_block.rows, matrix.entries(), first, last);
  const RowValues scales(matrix.scales, matrix.scale_block.rows, 1, first, last);
  const RowValues offsets(matrix.offsets, matrix.scale_block.rows, 1, first, last);
  HWY_ALIGN float scaled_tables[kGroup][kEntries];
  sum_codes<Reader>(job, first, last, matrix.depth, [&](int64_t row, int n) MILRUN_INLINE_LAMBDA {
    if (!matrix.scales) return ByTable<kEntries>{tables.of(row)};
    const Floats scale = hn::Set(d, *scales.of(row));
    const Floats offset = hn::Set(d, *offsets.of(row));
    for (int i = 0; i < kEntries; i += kLanes<float>) {
      hn::Store(scaled(hn::LoadU(d, tables.of(row) + i), scale, offset, matrix.rounds_to_fp16), d,
                scaled_tables[n] + i);
    }
    return ByTable<kEntries>{scaled_tables[n]};
  });
}

template <class Reader, class Decoder, auto kTables>
void sum_by_table_of_scale(const Job& given, int64_t first, int64_t last) {
  const CodedMatrix& matrix = given.matrix;
  Job job = given;
  job.scale_tables = kTables();
  const auto [block_rows, block_depth] = matrix.scale_block;
  const int64_t per_row = matrix.depth / block_depth;
  sum_codes<Reader>(job, first, last, block_depth, [=, scales = matrix.scales->data](int64_t row, int) {
    const uint16_t* own = static_cast<const uint16_t*>(scales) + (block_rows == 1 ? row : row / block_rows) * per_row;
    for (int64_t i = 0; i < per_row; i += 32) __builtin_prefetch(displaced(own + i, 1024));
    return Decoder{own};
  });
}

#if HWY_TARGET == HWY_AVX2
void sum_by_byte_table(const Job& job, int64_t first, int64_t last) {
  const Tag<float> d;
  const CodedMatrix& matrix = job.matrix;
  const RowValues tables(matrix.tables, matrix.table_block.rows, matrix.entries(), first, last);
  const RowValues scales(matrix.scales, matrix.scale_block.rows, 1, first, last);
  const RowValues offsets(matrix.offsets, matrix.scale_block.rows, 1, first, last);
  ByteTable own[kGroup];
  sum_codes<NibblesOfTwoSteps>(job, first, last, matrix.depth, [&](int64_t row, int n) MILRUN_INLINE_LAMBDA {
    const auto entries = [&](int64_t i) MILRUN_INLINE_LAMBDA {
      const Floats stored = hn::LoadU(d, tables.of(row) + i);
      return matrix.scales ? scaled(stored, hn::Set(d, *scales.of(row)), hn::Set(d, *offsets.of(row)), false) : stored;
    };
    own[n].fill(entries(0), entries(kLanes<float>));
    return ByByteTable{own + n};
  });
}
#endif

template <class Reader, int kBits, bool kIsCentred = false>
void sum_by_scale(const Job& job, int64_t first, int64_t last) {
  const Tag<float> d;
  const CodedMatrix& matrix = job.matrix;
  const auto [block_rows, block_depth] = matrix.scale_block;
  const RowValues scales(matrix.scales, block_rows, matrix.depth / block_depth, first, last);
  const RowValues offsets(matrix.offsets, block_rows, matrix.depth / block_depth, first, last);
  const Scratch room(byte_size(kFp32, 3 * (scales.count() + kLanes<float>)));
  auto* terms = room.data<float>();
  const int sign = sign_bit(matrix.codes.dtype);
  for (int64_t i = 0; i < scales.count(); i += kLanes<float>) {
    const Floats scale = hn::LoadU(d, scales.data() + i);
    const Floats excess = matrix.rounds_to_fp16 ? hn::Mul(scale, hn::Set(d, kSplitter)) : hn::Zero(d);
    const Floats offset = hn::Add(hn::LoadU(d, offsets.data() + i), splat<Floats>(0x1p23 + sign));
    hn::StoreInterleaved3(offset, hn::Add(scale, excess), excess, d, terms + 3 * i);
  }
  sum_codes<Reader>(job, first, last, block_depth, [&](int64_t row, int) {
    return ByScale<kBits, kIsCentred>{std::bit_cast<int32_t>(0x1p23F) | sign, terms + 3 * scales.start_of(row)};
  });
}

struct Method {
  void (*sum)(const Job& job, int64_t first, int64_t last);
  bool reads_nibbles = false;
};

Method method_for(const CodedMatrix& matrix) {
  const int bits = bit_width(matrix.codes.dtype);
  if (bits > 8 || matrix.depth % kStep != 0) return {sum_decoded};
  if (matrix.tables) {
    if (matrix.table_block.depth < matrix.depth || (matrix.scales && matrix.scale_block.depth < matrix.depth))
      return {sum_decoded};
#if HWY_TARGET == HWY_AVX2
    const bool is_fp16 = matrix.scales ? matrix.rounds_to_fp16 : matrix.tables->dtype != kFp32;
    if (bits == 4 && is_fp16 && matrix.depth % (2 * kStep) == 0) return {sum_by_byte_table, true};
#endif
    if (bits == 4) return {sum_by_table<Nibbles, 16>, true};
    return {bits < 4 ? sum_by_table<Bytes, 16> : bits < 8 ? sum_by_table<Bytes, 64> : sum_by_table<Bytes, 256>};
  }
  if (matrix.scale_block.depth % kStep != 0) return {sum_decoded};
  if (matrix.codes.dtype == kInt4 && matrix.scales->dtype == kFp16 && !matrix.offsets) {
#if HWY_TARGET == HWY_AVX2
    if (matrix.rounds_to_fp16 && matrix.scale_block.depth % (2 * kStep) == 0)
      return {sum_by_table_of_scale<NibblesOfTwoSteps, ByByteTableOfScale, byte_tables_of_scales>, true};
#else
    return {matrix.rounds_to_fp16 ? sum_by_table_of_scale<Nibbles, ByTableOfScale, tables_of_scales<true> >
                                  : sum_by_table_of_scale<Nibbles, ByTableOfScale, tables_of_scales<false> >,
            true};
#endif
  }
  if (matrix.may_overflow) return {sum_decoded};
  if (matrix.codes.dtype == kInt8 && !matrix.offsets) return {sum_by_scale<BytesOf<int8_t>, 8, true>};
  return bits == 4 ? Method{sum_by_scale<Nibbles, 4>, true} : Method{sum_by_scale<Bytes, 8>};
}

}  // namespace

void multiply_rows(const CodedMatrix& matrix, int64_t first, int64_t last, std::span<const float* const> x,
                   const float* bias, std::span<float* const> y) {
  const Tag<float> d;
  const Method method = method_for(matrix);
  const int64_t padded_depth = round_up(matrix.depth, kStep);
  const Scratch ordered(byte_size(kFp32, std::ssize(x) * padded_depth));
  for (int64_t r = 0; r < std::ssize(x); ++r) {
    float* row = ordered.data<float>() + r * padded_depth;
    if (!method.reads_nibbles) {
      std::fill(std::copy_n(x[r], matrix.depth, row), row + padded_depth, 0.0F);
      continue;
    }
    for (int64_t k = 0; k < padded_depth; k += kStep) {
      const Floats lower = hn::LoadU(d, x[r] + k);
      const Floats upper = hn::LoadU(d, x[r] + k + kLanes<float>);
      hn::Store(hn::ConcatEven(d, upper, lower), d, row + k);
      hn::Store(hn::ConcatOdd(d, upper, lower), d, row + k + kLanes<float>);
    }
  }
  const Job job{matrix, padded_depth, ordered.data<float>(), bias, y};
  for (; first < last; first += kChunk) method.sum(job, first, std::min(first + kChunk, last));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(multiply_rows);

void multiply_few_rows(const CodedMatrix& matrix, int64_t first, int64_t last, std::span<const float* const> x,
                       const float* bias, std::span<float* const> y) {
  HWY_DYNAMIC_DISPATCH(multiply_rows)(matrix, first, last, x, bias, y);
}

}  // namespace milrun::tuned
#endif
