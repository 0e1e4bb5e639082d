#include "kernels/tuned/channelwise.h"

#include <cstring>
#include <limits>
#include <utility>

#include "kernels/reference/convert.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

using Kind = Channelwise::Kind;
using Fold = ChannelKernel::Fold;
constexpr int kPixels = ChannelBlock::kPixels;
constexpr int64_t kCachedBytes = 512 << 10;  // A larger image comes from beyond the second-level cache.
constexpr int64_t kStrip = ChannelBlock::kStrip;

// A pool's window has no dilation.
double cells_inside(const Window& window, const Index& output) {
  int64_t cells = 1;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t first = output[axis] * window.strides[axis] - window.pad_before[axis];
    cells *=
        std::max<int64_t>(std::min(first + window.kernel[axis], window.input[axis]) - std::max<int64_t>(first, 0), 0);
  }
  return static_cast<double>(cells);
}

ChannelKernel kernel_for(Kind kind, int64_t channels, const Window& window, DType dtype) {
  const Fold fold = kind == Kind::kConvolution ? Fold::kWeightedSum
                    : kind == Kind::kMaximum   ? Fold::kMaximum
                                               : Fold::kMean;
  return ChannelKernel::find(fold, dtype, channels, window.dilations[-1] == 1 ? window.kernel[-1] : 1,
                             window.strides[-1]);
}

}  // namespace

Channelwise::Channelwise(Kind kind, int64_t batch, int64_t channels, const Window& window, Layouts layouts, DType dtype)
    : window_(window),
      batch_(batch),
      channels_(channels),
      element_bytes_(byte_size(dtype, 1)),
      staging_(Shape{batch, channels}.joined(window.input), Shape{batch, channels}.joined(window.output), {}, layouts,
               dtype),
      kernel_(kernel_for(kind, channels, window, dtype)),
      row_count_(window.kernel.count() / window.kernel[-1]),
      margin_(channels * element_bytes_) {
  const bool shares_loads = kernel_.taps > 1;
  for (int64_t tap = 0; tap < window.kernel[-1]; tap += kernel_.taps) {
    for (int64_t i = 0; i < kernel_.span(); ++i)
      columns_.push_back(shares_loads ? tap + i : i * window.strides[-1] + tap * window.dilations[-1]);
  }
  for (int64_t channel = 0; kind == Kind::kMaximum && channel < channels; ++channel)
    ref::store(margin_.data(), dtype, channel, -std::numeric_limits<double>::infinity());

  const int64_t taps = window.kernel.count();
  if (kind == Kind::kMean) divisors_.assign(window.output.count(), static_cast<double>(taps));
  if (kind == Kind::kMeanOfInside) {
    for_each_index(window.output, [&](const Index& output) { divisors_.push_back(cells_inside(window, output)); });
  }
}

void Channelwise::pack(const void* weight, void* packed) const {
  const int64_t taps = window_.kernel.count();
  std::memset(packed, 0, packed_bytes());
  for (int64_t first = 0; first < channels_; first += kStrip) {
    const int64_t count = std::min(kStrip, channels_);
    ViewCopy({taps, count}, {{1, taps}, std::min(first, channels_ - count) * taps}, {{kStrip, 1}, first * taps},
             element_bytes_)(weight, packed);
  }
}

void Channelwise::operator()(const void* x, const void* packed_weight, const void* bias, void* y, void* scratch,
                             const Epilogue& epilogue) const {
  const int64_t length = window_.output[-1] * channels_;
  const int64_t lines = batch_ * window_.output.count() / window_.output[-1];
  staging_.run(x, y, scratch, [&](const void* staged_x, void* staged_y) {
    const ChannelBlock block{.runs = row_count_ * std::ssize(columns_) / kernel_.span(),
                             .channels = channels_,
                             .weights = packed_weight,
                             .strip_stride = window_.kernel.count() * kStrip,
                             .bias = bias,
                             .stages = epilogue.leading,
                             .to_addend_bytes = bytes_between(staged_y, epilogue.operands[0])};
    parallel_for(lines, grain_of(length * window_.kernel.count() / 4), [&](int64_t begin, int64_t end) {
      run_lines(block, staged_x, staged_y, epilogue.rest(), begin, end);
    });
  });
}

// The rows of x that a line of results reads; null for those outside.
void Channelwise::find_rows(const void* x, int64_t line, const void** rows) const {
  for (int64_t row = 0; row < row_count_; ++row) {
    int64_t results = line;
    int64_t taps = row;
    int64_t offset = 0;
    bool is_inside = true;
    for (int axis = window_.rank() - 2; axis >= 0; --axis) {
      const int64_t position = results % window_.output[axis] * window_.strides[axis] +
                               taps % window_.kernel[axis] * window_.dilations[axis] - window_.pad_before[axis];
      is_inside &= position >= 0 && position < window_.input[axis];
      offset += is_inside ? position * staging_.strides()[axis + 1] : 0;
      results /= window_.output[axis];
      taps /= window_.kernel[axis];
    }
    rows[row] = is_inside ? skip_bytes(x, (results * staging_.strides()[0] + offset) * element_bytes_) : nullptr;
  }
}

// For a block whose first window starts at column `left`.
void Channelwise::fill_table(const void* origin, const void* const* rows, int64_t left, uintptr_t* table) const {
  const int64_t pixel_bytes = channels_ * element_bytes_;
  const uintptr_t margin = bytes_between(origin, margin_.data());
  for (int64_t row = 0; row < row_count_; ++row) {
    const uintptr_t start = bytes_between(origin, rows[row]);
    const uint64_t end = rows[row] != nullptr ? window_.input[-1] : 0;
    for (const uint64_t column : columns_)
      *table++ = left + column < end ? start + (left + column) * pixel_bytes : margin;
  }
}

void Channelwise::run_lines(ChannelBlock block, const void* x, void* y, const Epilogue& rest, int64_t begin,
                            int64_t end) const {
  const int64_t pixel_bytes = channels_ * element_bytes_;
  const int64_t pixels = window_.output[-1];
  const Scratch row_list(row_count_ * sizeof(void*));
  const void** rows = row_list.data<const void*>();
  // All blocks that lie inside x share one table.
  const Scratch inside_table(row_count_ * columns_.size() * sizeof(uintptr_t));
  const Scratch edge_table(row_count_ * columns_.size() * sizeof(uintptr_t));
  bool has_inside_table = false;
  if (window_.input.count() * pixel_bytes > kCachedBytes) {
    block.fresh_sources = std::min(window_.strides[0], row_count_) * std::ssize(columns_);
    block.to_next_bytes = kPixels * window_.strides[-1] * pixel_bytes;
  }
  for (int64_t line = begin; line < end; ++line) {
    find_rows(x, line, rows);
    const bool has_all_rows = std::find(rows, rows + row_count_, nullptr) == rows + row_count_;
    for (int64_t first = 0; first < pixels; first += kPixels) {
      const int64_t left = first * window_.strides[-1] - window_.pad_before[-1];
      const bool is_inside = has_all_rows && left >= 0 && left + columns_.back() < window_.input[-1];
      auto* table = (is_inside ? inside_table : edge_table).data<uintptr_t>();
      block.x = is_inside ? skip_bytes(rows[0], left * pixel_bytes) : x;
      if (!is_inside || !std::exchange(has_inside_table, true)) fill_table(block.x, rows, left, table);
      block.sources = table;
      block.pixels = std::min<int64_t>(kPixels, pixels - first);
      block.divisors = divisors_.empty() ? nullptr : &divisors_[line * pixels % divisors_.size() + first];
      block.y = skip_bytes(y, (line * pixels + first) * pixel_bytes);
      kernel_.run(block);
    }
    rest.apply(y, element_bytes_, line * pixels * channels_, pixels * channels_);
  }
}

}  // namespace milrun::tuned
