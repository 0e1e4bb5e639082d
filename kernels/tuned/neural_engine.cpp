#include "kernels/tuned/neural_engine.h"

#include <cmath>
#include <mutex>

#include "kernels/tuned/grid.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/neural_engine.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Wide = Vector<double>;
using Narrow = hn::Rebind<float, Tag<double>>;

constexpr int kTileRows = kIsAvx512 || !HWY_ARCH_X86 ? 8 : 4;
constexpr int64_t kPanelWidth = 2 * kLanes<double>;
constexpr int64_t kPackedTerms = 1 << 18;  // 4 MB for each thread.

// A sum is held as a double that counts steps on top of this, so that each addition itself rounds its product to a
// whole step.
constexpr double kOrigin = 0x1.8p52;
// A product has 22 bits. Stretched by so little, one that is a tie rounds away from zero, and no other changes sides.
constexpr double kStretch = 1 + 0x1p-40;
constexpr double kLimitInSteps = ane::kSumLimit / ane::kStep;
constexpr double kOverflowed = 0x1p200;  // No further product brings a sum back from here.

// An infinity becomes 65536, and a NaN what its bits say once it is quiet.
template <class V, class D = hn::DFromV<V>>
HWY_INLINE V decode(V x) {
  const hn::RebindToUnsigned<D> du;
  const V kept = hn::And(x, hn::BitCast(D(), hn::Set(du, 0x807FE000)));
  const V quiet = hn::IfThenElseZero(hn::IsNaN(x), hn::BitCast(D(), hn::Set(du, 0x400000)));
  return hn::IfThenElse(hn::IsFinite(x), x, hn::Or3(kept, quiet, splat<V>(65536)));
}

// Setting the last bit moves a tie off the middle, and nothing across it.
template <class V, class D = hn::DFromV<V>>
HWY_INLINE V round_away_to_fp16(V x) {
  return round_to_fp16(hn::Or(x, hn::BitCast(D(), hn::Set(hn::RebindToUnsigned<D>(), 1))));
}

// Over lines of which either the elements or the starts are adjacent.
double largest_square_sum(const float* data, int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
  const Tag<float> d;
  auto largest = hn::Zero(d);
  const auto add_square = [&](auto sum, auto x) MILRUN_INLINE_LAMBDA { return hn::MulAdd(decode(x), decode(x), sum); };
  if (stride == 1) {
    for (int64_t line = 0; line < lines; ++line) {
      auto sum = hn::Zero(d);
      for_each_vector<float>(0, length, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
        sum = add_square(sum, extent.load(d, data + line * line_stride + i));
      });
      largest = hn::Max(largest, hn::SumOfLanes(d, sum));
    }
  } else {
    for_each_vector<float>(0, lines, [&](int64_t line, auto extent) MILRUN_INLINE_LAMBDA {
      auto sum = hn::Zero(d);
      for (int64_t i = 0; i < length; ++i) sum = add_square(sum, extent.load(d, data + i * stride + line));
      largest = hn::Max(largest, sum);
    });
  }
  return hn::ReduceMax(d, largest);
}

// Works through tiles of one contraction, and keeps its packed operands from one to the next.
class Tiles {
 public:
  Tiles(const Contraction& sizes, int64_t most_rows, double floor)
      : sizes_(sizes),
        cells_(sizes.cells()),
        depth_(sizes.depth()),
        floor_(floor / ane::kStep),
        line_(depth_ * sizeof(float)),
        factors_(2 * most_rows * depth_ * sizeof(double)),
        lengths_(most_rows * sizeof(double)),
        places_(cells_ * kPanelWidth * sizeof(int64_t)),
        panel_(depth_ * kPanelWidth * sizeof(float)) {}

  // Each row becomes its factors, in steps, and then for each the least magnitude whose product with it counts.
  void pack_rows(const Contraction::Data& data, int64_t first, int64_t count) {
    const Tag<double> d;
    data_ = data;
    first_row_ = first;
    row_count_ = count;
    for (int64_t row = 0; row < count; ++row) {
      const float* line = adjacent(data.left + (first + row) * sizes_.left.row);
      double* factors = factors_.data<double>() + 2 * row * depth_;
      Wide squares = hn::Zero(d);
      for_each_vector<double>(0, depth_, [&](int64_t k, auto extent) MILRUN_INLINE_LAMBDA {
        const Wide value = hn::PromoteTo(d, decode(extent.load(Narrow(), line + k)));
        const Wide binade = hn::Max(hn::And(value, splat<Wide>(kInfinity<double>)), splat<Wide>(0x1p-14));
        const Wide least = hn::Div(splat<Wide>(std::ldexp(1.0, ane::kHighestSkippedExponent + 1)), binade);
        extent.store(hn::Mul(value, splat<Wide>(kStretch / ane::kStep)), factors + k);
        // A subnormal has the exponent of the smallest normal number.
        extent.store(hn::IfThenZeroElse(hn::Le(least, splat<Wide>(0x1p-14)), least), factors + depth_ + k);
        squares = hn::MulAdd(value, value, squares);
      });
      lengths_.data<double>()[row] = std::sqrt(hn::ReduceSum(d, squares));
    }
  }

  void run_panel(int64_t first_column) {
    first_column_ = first_column;
    column_count_ = std::min(kPanelWidth, sizes_.columns - first_column);
    const double length = pack_panel();
    int64_t row = 0;
    for (; row + kTileRows <= row_count_; row += kTileRows) run_tile<kTileRows>(row, length);
    for (; row < row_count_; ++row) run_tile<1>(row, length);
  }

  // Of the sums that may have reached the floor.
  double peak() const { return peak_ * ane::kStep; }

 private:
  const float* adjacent(const float* row) const {
    if (sizes_.left.column == cells_) return row;
    for (int64_t channel = 0; channel < sizes_.channels; ++channel)
      std::copy_n(row + channel * sizes_.left.column, cells_, line_.data<float>() + channel * cells_);
    return line_.data<float>();
  }

  // Returns the length of its longest column.
  double pack_panel() {
    auto* places = places_.data<int64_t>();
    std::fill_n(places, cells_ * kPanelWidth, -1);
    for (int64_t column = 0; column < column_count_; ++column)
      sizes_.place_cells(first_column_ + column, places + column, kPanelWidth);
    auto* panel = panel_.data<float>();
    for (int64_t channel = 0; channel < sizes_.channels; ++channel) {
      const float* from = data_.right + channel * sizes_.right.row;
      for (int64_t i = 0; i < cells_ * kPanelWidth; ++i) *panel++ = places[i] < 0 ? 0 : from[places[i]];
    }
    const Tag<float> d;
    for_each_vector<float>(0, depth_ * kPanelWidth, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
      extent.store(decode(extent.load(d, panel_.data<float>() + i)), panel_.data<float>() + i);
    });
    return std::sqrt(largest_square_sum(panel_.data<float>(), kPanelWidth, 1, depth_, kPanelWidth));
  }

  Wide bias_at(int64_t row, int half) const {
    const Tag<double> d;
    const int64_t column = half * kLanes<double>;
    if (data_.bias == nullptr || column >= column_count_) return hn::Zero(d);
    const float* bias = data_.bias + (first_row_ + row) * sizes_.bias.row;
    return hn::PromoteTo(d, decode(sizes_.bias.column == 0
                                       ? hn::Set(Narrow(), *bias)
                                       : hn::LoadN(Narrow(), bias + first_column_ + column, column_count_ - column)));
  }

  template <int kRows, class Step>
  HWY_INLINE void accumulate(int64_t row, Wide (&sums)[kRows][2], const Step& after_each) const {
    const Tag<double> d;
    const double* factors = factors_.data<double>() + 2 * row * depth_;
    const float* panel = panel_.data<float>();
    for (int64_t k = 0; k < depth_; ++k, panel += kPanelWidth) {
      const Wide xs[2] = {hn::PromoteTo(d, hn::LoadU(Narrow(), panel)),
                          hn::PromoteTo(d, hn::LoadU(Narrow(), panel + kLanes<double>))};
      MILRUN_UNROLL for (int r = 0; r < kRows; ++r) {
        const Wide factor = hn::Set(d, factors[2 * r * depth_ + k]);
        const Wide least = hn::Set(d, factors[(2 * r + 1) * depth_ + k]);
        MILRUN_UNROLL for (int half = 0; half < 2; ++half) {
          const auto counts = hn::Ge(hn::Abs(xs[half]), least);
          Wide& sum = sums[r][half];
          sum = after_each(kIsAvx512 ? hn::IfThenElse(counts, hn::MulAdd(xs[half], factor, sum), sum)
                                     : hn::MulAdd(hn::IfThenElseZero(counts, xs[half]), factor, sum));
        }
      }
    }
  }

  template <int kRows>
  HWY_NOINLINE void run_tile(int64_t row, double column_length) {
    const Tag<double> d;
    const Wide origin = splat<Wide>(kOrigin);
    Wide sums[kRows][2];
    Wide peak = hn::Zero(d);
    MILRUN_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
      sums[i / 2][i % 2] = hn::MulAdd(bias_at(row + i / 2, i % 2), splat<Wide>(kStretch / ane::kStep), origin);
      peak = hn::Max(peak, hn::Abs(hn::Sub(sums[i / 2][i % 2], origin)));
    }
    // By Cauchy and Schwarz, with room for the rounding of the lengths and of each product.
    const double row_length = *std::max_element(lengths_.data<double>() + row, lengths_.data<double>() + row + kRows);
    const double bound = hn::ReduceMax(d, peak) + 1.01 * row_length * column_length / ane::kStep + depth_;
    const bool stays_low = bound < floor_;
    if (data_.result == nullptr) {
      if (stays_low) return;
      accumulate(row, sums, [&](Wide sum) MILRUN_INLINE_LAMBDA {
        peak = hn::Max(peak, hn::Abs(hn::Sub(sum, origin)));
        return sum;
      });
      peak_ = std::max(peak_, hn::ReduceMax(d, peak));
      return;
    }
    const auto saturate = [&](Wide sum) MILRUN_INLINE_LAMBDA {
      const Wide steps = hn::Sub(sum, origin);
      return hn::IfThenElse(hn::Lt(hn::Abs(steps), splat<Wide>(kLimitInSteps)), sum,
                            hn::CopySignToAbs(splat<Wide>(kOverflowed), steps));
    };
    if (stays_low) {
      accumulate(row, sums, [](Wide sum) MILRUN_INLINE_LAMBDA { return sum; });
    } else {
      MILRUN_UNROLL for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] = saturate(sums[i / 2][i % 2]);
      accumulate(row, sums, saturate);
    }
    MILRUN_UNROLL for (int i = 0; i < 2 * kRows; ++i) store(row + i / 2, i % 2, sums[i / 2][i % 2]);
  }

  HWY_NOINLINE void store(int64_t row, int half, Wide sum) const {
    const int64_t column = half * kLanes<double>;
    if (column >= column_count_) return;
    const Wide value = round_away_to_fp16(hn::Mul(hn::Sub(sum, splat<Wide>(kOrigin)), splat<Wide>(ane::kStep)));
    // The portable target narrows an infinity to the largest float, which rounding again puts right.
    hn::StoreN(round_to_fp16(hn::DemoteTo(Narrow(), value)), Narrow(),
               data_.result + (first_row_ + row) * sizes_.result.row + first_column_ + column, column_count_ - column);
  }

  const Contraction& sizes_;
  int64_t cells_;
  int64_t depth_;
  double floor_;  // In steps. Sums that cannot reach it are not watched.
  Scratch line_, factors_, lengths_, places_, panel_;
  Contraction::Data data_;
  int64_t first_row_ = 0;
  int64_t row_count_ = 0;
  int64_t first_column_ = 0;
  int64_t column_count_ = 0;
  double peak_ = 0;
};

}  // namespace

// With no result to write, it returns the largest partial sum.
double run_tiles(const Contraction& sizes, const Contraction::Data& data, double floor) {
  const int64_t fitting = std::max<int64_t>(kPackedTerms / std::max<int64_t>(sizes.depth(), 1) / kTileRows, 1);
  const int64_t block_rows = std::min(sizes.rows, fitting * kTileRows);
  const int64_t blocks = ceil_div(sizes.rows, block_rows);
  const int64_t panels = ceil_div(sizes.columns, kPanelWidth);
  const int64_t grain = grain_of(block_rows * sizes.depth() * kPanelWidth, kMultiplyAddsPerThread);
  std::mutex mutex;
  double peak = 0;
  parallel_for(sizes.batch.count() * blocks * panels, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    Tiles tiles(sizes, block_rows, floor);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / panels % blocks * block_rows;
      if (item == begin || item % panels == 0)
        tiles.pack_rows(sizes.member(data, item / panels / blocks), row, std::min(block_rows, sizes.rows - row));
      tiles.run_panel(item % panels * kPanelWidth);
    }
    const std::scoped_lock lock(mutex);
    peak = std::max(peak, tiles.peak());
  });
  return peak;
}

// A product is exact in fp32. A sum is not, but 24 bits never round one onto a tie of 11.
void combine_line(ane::Combination::Kind kind, const float* x, bool x_repeats, const float* y, bool y_repeats,
                  float* result, int64_t count) {
  using enum ane::Combination::Kind;
  const Tag<float> d;
  for_each_vector<float>(0, count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const auto a = decode(x_repeats ? hn::Set(d, *x) : extent.load(d, x + i));
    const auto b = decode(y_repeats ? hn::Set(d, *y) : extent.load(d, y + i));
    extent.store(round_away_to_fp16(kind == kMul   ? hn::Mul(a, b)
                                    : kind == kAdd ? hn::Add(a, b)
                                                   : hn::Sub(a, b)),
                 result + i);
  });
}

double longest_line(const float* data, int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
  return std::sqrt(largest_square_sum(data, lines, line_stride, length, stride));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {

HWY_EXPORT(run_tiles);
HWY_EXPORT(combine_line);
HWY_EXPORT(longest_line);

namespace {

void contract(const Contraction& sizes, const Contraction::Data& data) {
  HWY_DYNAMIC_DISPATCH(run_tiles)(sizes, data, ane::kSumLimit);
}

void combine(const ane::Combination& how, const float* x, const float* y, float* result) {
  Shape sizes = broadcast(how.x, how.y);
  std::array strides{broadcast_strides(how.x, sizes), broadcast_strides(how.y, sizes)};
  merge_axes(sizes, strides);
  parallel_for(sizes.count(), kElementsPerThread, [&](int64_t begin, int64_t end) {
    for (Cursor<2> at(sizes, strides, sizes.rank(), begin); begin < end;) {
      const int64_t count = std::min(at.left_in_line(), end - begin);
      HWY_DYNAMIC_DISPATCH(combine_line)(how.kind, x + at[0], strides[0][-1] == 0, y + at[1], strides[1][-1] == 0,
                                         result + begin, count);
      at.advance_in_line(count);
      begin += count;
    }
  });
}

// Where the cells of a line are not adjacent, the longest of one cell stands for each.
double longest_in_batch(const Contraction& sizes, const float* data, const Shape& batch_strides, int64_t cells,
                        int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
  double longest = 0;
  for_each_index(sizes.batch, [&](const Index& member) {
    const float* start = data + dot(member, batch_strides);
    longest = std::max(longest, HWY_DYNAMIC_DISPATCH(longest_line)(start, lines, line_stride, length, stride));
  });
  return longest * std::sqrt(static_cast<double>(cells));
}

}  // namespace

const ane::Kernels kNeuralEngine{contract, combine};

double longest_row(const Contraction& sizes, const float* left) {
  const auto& [batch, row, channel] = sizes.left;
  const int64_t cells = sizes.cells();
  return channel == cells ? longest_in_batch(sizes, left, batch, 1, sizes.rows, row, sizes.depth(), 1)
                          : longest_in_batch(sizes, left, batch, cells, sizes.rows * cells, 1, sizes.channels, channel);
}

double longest_column(const Contraction& sizes, const float* right) {
  const auto& [batch, channel, column] = sizes.right;
  return longest_in_batch(sizes, right, batch, sizes.cells(), sizes.window ? channel : sizes.columns, column,
                          sizes.channels, channel);
}

double largest_partial_sum(const Contraction& sizes, const Contraction::Data& data, double floor) {
  const double peak = HWY_DYNAMIC_DISPATCH(run_tiles)(sizes, {data.left, data.right, data.bias}, floor);
  return peak >= floor ? peak : 0;
}

}  // namespace milrun::tuned
#endif
