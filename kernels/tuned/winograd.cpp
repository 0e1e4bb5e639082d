#include "kernels/tuned/winograd.h"

#include <atomic>
#include <cmath>

#include "kernels/tuned/convert.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using V = Vector<float>;

HWY_INLINE void spread(V& a, V& b, V& c, V& d) {
  const V sum = hn::Add(b, c);
  a = hn::Sub(a, c);
  d = hn::Sub(b, d);
  c = hn::Sub(c, b);
  b = sum;
}

// Leaves the two results in a and b.
HWY_INLINE void gather(V& a, V& b, V c, V d) {
  a = hn::Add(hn::Add(a, b), c);
  b = hn::Sub(hn::Sub(b, c), d);
}

}  // namespace

// From a 4x4 tile of x to its 16 positions, which are `stride` apart. The channels are a multiple of every vector.
void transform_input(const float* x, int64_t row_stride, int64_t channels, float* positions, int64_t stride) {
  const Tag<float> d;
  for (int64_t c = 0; c < channels; c += kLanes<float>) {
    V v[4][4];
    MILRUN_UNROLL for (int i = 0; i < 4; ++i) {
      MILRUN_UNROLL for (int j = 0; j < 4; ++j) v[i][j] = hn::LoadU(d, x + i * row_stride + j * channels + c);
      spread(v[i][0], v[i][1], v[i][2], v[i][3]);
    }
    MILRUN_UNROLL for (int j = 0; j < 4; ++j) {
      spread(v[0][j], v[1][j], v[2][j], v[3][j]);
      MILRUN_UNROLL for (int i = 0; i < 4; ++i) hn::StoreU(v[i][j], d, positions + (4 * i + j) * stride + c);
    }
  }
}

// From 16 positions to the 2x2 results. Returns whether all are finite.
bool transform_output(const float* positions, int64_t stride, int64_t channels, const float* bias, float* const* y) {
  const Tag<float> d;
  V poison = hn::Zero(d);
  for (int64_t c = 0; c < channels; c += kLanes<float>) {
    const V addend = bias != nullptr ? hn::LoadU(d, bias + c) : hn::Zero(d);
    V v[4][4];
    MILRUN_UNROLL for (int i = 0; i < 4; ++i) {
      MILRUN_UNROLL for (int j = 0; j < 4; ++j) v[i][j] = hn::LoadU(d, positions + (4 * i + j) * stride + c);
      gather(v[i][0], v[i][1], v[i][2], v[i][3]);
    }
    MILRUN_UNROLL for (int j = 0; j < 2; ++j) {
      gather(v[0][j], v[1][j], v[2][j], v[3][j]);
      MILRUN_UNROLL for (int i = 0; i < 2; ++i) hn::StoreU(hn::Add(v[i][j], addend), d, y[2 * i + j] + c);
    }
    poison = hn::MulAdd(hn::Add(hn::Add(v[0][0], v[0][1]), hn::Add(v[1][0], v[1][1])), hn::Zero(d), poison);
  }
  return hn::AllFalse(d, hn::IsNaN(poison));
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(transform_input);
HWY_EXPORT(transform_output);

constexpr int64_t kTaps = 9;

Shape tiles_of(const ConvGeometry& g) {
  return {g.batch, ceil_div(g.window.output[0], 2), ceil_div(g.window.output[1], 2)};
}

// Each block reads all of the weights, so it is as large as the cache allows, and the blocks are of like size.
int64_t tiles_per_block(const ConvGeometry& g) {
  const int64_t channels = g.in_channels + g.out_channels;
  const int64_t most = channels <= 128 ? 3072 / channels : 60;
  const int64_t tiles = tiles_of(g).count();
  return std::min(tiles, round_up(ceil_div(tiles, ceil_div(tiles, most)), ProductTile::kRows));
}

std::array<double, 4> spread_taps(double a, double b, double c) { return {a, (a + b + c) / 2, (a - b + c) / 2, c}; }

}  // namespace

bool Winograd::suits(const ConvGeometry& geometry) {
  const Window& window = geometry.window;
  const auto is_wide = [](int64_t channels) { return channels >= 32 && channels % 16 == 0; };
  return window.kernel == Shape{3, 3} && window.strides == Shape{1, 1} && window.dilations == Shape{1, 1} &&
         geometry.groups == 1 && is_wide(geometry.in_channels) && is_wide(geometry.out_channels) &&
         std::min(window.output[0], window.output[1]) >= 6;
}

bool Winograd::suits_weight(const ConvGeometry& geometry, const void* weight, DType weight_dtype) {
  constexpr float kWidestSpread = 16;  // Between the taps of one filter, each summed over the channels.
  std::vector<float> filter(geometry.in_channels * kTaps);
  for (int64_t o = 0; o < geometry.out_channels; ++o) {
    convert(skip_bytes(weight, byte_size(weight_dtype, o * std::ssize(filter))), weight_dtype, filter.data(), kFp32,
            std::ssize(filter));
    std::array<float, kTaps> by_tap{};
    for (int64_t i = 0; i < geometry.in_channels; ++i) {
      for (int64_t tap = 0; tap < kTaps; ++tap) by_tap[tap] += std::abs(filter[i * kTaps + tap]);
    }
    if (std::ranges::min(by_tap) * kWidestSpread < std::ranges::max(by_tap)) return false;
  }
  return true;
}

Winograd::Winograd(const ConvGeometry& geometry, const Shape& x_strides, DType weight_dtype)
    : inputs_(geometry.in_channels),
      outputs_(geometry.out_channels),
      output_(geometry.window.output),
      tiles_(tiles_of(geometry)),
      x_strides_(x_strides),
      weight_dtype_(weight_dtype),
      block_tiles_(tiles_per_block(geometry)),
      full_block_(matrix_product(kFp32, block_tiles_, inputs_, outputs_, kFp32, /*transposed=*/true)),
      last_block_(matrix_product(kFp32, (tiles_.count() - 1) % block_tiles_ + 1, inputs_, outputs_, kFp32, true)) {}

void Winograd::pack(const void* weight, void* packed) const {
  // A few filters at a time, so that nothing the size of the weight is needed on the way.
  const int64_t width = tile_kernel(kFp32, kFp32).panel_width;
  const int64_t stride = width * inputs_ + 16;
  const Product panel = matrix_product(kFp32, 1, inputs_, width, kFp32, /*transposed=*/true);
  std::vector<double> filters(width * inputs_ * kTaps);
  std::vector<float> positions(kPositions * stride);
  for (int64_t first = 0; first < outputs_; first += width) {
    const int64_t count = std::min(width, outputs_ - first) * inputs_;
    convert(skip_bytes(weight, byte_size(weight_dtype_, first * inputs_ * kTaps)), weight_dtype_, filters.data(), kFp64,
            count * kTaps);
    for (int64_t k = 0; k < count; ++k) {
      const double* g = &filters[k * kTaps];
      const std::array rows{spread_taps(g[0], g[1], g[2]), spread_taps(g[3], g[4], g[5]),
                            spread_taps(g[6], g[7], g[8])};
      MILRUN_UNROLL for (int j = 0; j < 4; ++j) {
        const std::array column = spread_taps(rows[0][j], rows[1][j], rows[2][j]);
        MILRUN_UNROLL for (int i = 0; i < 4; ++i) positions[(4 * i + j) * stride + k] = static_cast<float>(column[i]);
      }
    }
    for (int64_t p = 0; p < kPositions; ++p) {
      panel.pack(&positions[p * stride],
                 skip_bytes(packed, p * full_block_.packed_bytes() + first / width * panel.packed_bytes()));
    }
  }
}

bool Winograd::try_to_run(const float* x, const void* packed, const float* bias, float* y,
                          const Epilogue& epilogue) const {
  std::atomic<bool> is_sound = true;
  // With only a few blocks, the threads share each one, or some would stand idle.
  const int64_t blocks = ceil_div(tiles_.count(), block_tiles_);
  parallel_for(blocks, blocks % thread_count() == 0 || blocks >= 4 * thread_count() ? 1 : blocks,
               [&](int64_t begin, int64_t end) {
                 for (int64_t block = begin; block < end && is_sound; ++block) {
                   if (!run_block(block * block_tiles_, x, packed, bias, y, epilogue)) is_sound = false;
                 }
               });
  return is_sound;
}

// The four pixels in the middle of a tile belong to all of its windows.
bool Winograd::is_dense_or_zero(const float* tile) const {
  constexpr int kEnough = 6;
  constexpr int kAtOnce = 16;
  int nonzero = 0;
  for (int64_t row = 1; row <= 2; ++row) {
    for (int64_t first = inputs_; first < 3 * inputs_; first += kAtOnce) {
      for (int i = 0; i < kAtOnce; ++i) nonzero += tile[row * x_strides_[1] + first + i] != 0 ? 1 : 0;
      if (nonzero >= kEnough) return true;
    }
  }
  for (int64_t row = 0; row < 4; ++row) {
    const float* line = tile + row * x_strides_[1];
    if (std::any_of(line, line + 4 * inputs_, [](float value) { return value != 0; })) return false;
  }
  return true;
}

bool Winograd::run_block(int64_t first, const float* x, const void* packed, const float* bias, float* y,
                         const Epilogue& epilogue) const {
  const int64_t count = std::min(block_tiles_, tiles_.count() - first);
  // The extra cache line keeps the 16 positions from sharing a set of the cache.
  const int64_t in_stride = count * inputs_ + 16;
  const int64_t out_stride = count * outputs_ + 16;
  const Scratch scratch(kPositions * (in_stride + out_stride) * sizeof(float));
  float* transformed = scratch.data<float>();
  float* products = transformed + kPositions * in_stride;
  const auto tile_at = [&](int64_t i) {
    const int64_t row = (first + i) / tiles_[2];
    return std::array{row / tiles_[1], row % tiles_[1] * 2, (first + i) % tiles_[2] * 2};
  };
  std::atomic<bool> is_sound = true;

  parallel_for(count, grain_of(kPositions * inputs_), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto [image, top, left] = tile_at(i);
      const float* tile = x + image * x_strides_[0] + top * x_strides_[1] + left * inputs_;
      HWY_DYNAMIC_DISPATCH(transform_input)(tile, x_strides_[1], inputs_, transformed + i * inputs_, in_stride);
      if (!is_dense_or_zero(tile)) is_sound = false;
    }
  });
  if (!is_sound) return false;

  const Product& product = count == block_tiles_ ? full_block_ : last_block_;
  parallel_for(kPositions, grain_of(product.multiply_adds(), kMultiplyAddsPerThread), [&](int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) {
      product({.x = transformed + p * in_stride,
               .weights = {skip_bytes(packed, p * product.packed_bytes()), true},
               .y = products + p * out_stride,
               .next_weights = skip_bytes(packed, (p + 1 < end ? p + 1 : begin) * product.packed_bytes())});
    }
  });

  parallel_for(count, grain_of(kPositions * outputs_), [&](int64_t begin, int64_t end) {
    const Scratch outside(outputs_ * sizeof(float));
    for (int64_t i = begin; i < end; ++i) {
      const auto [image, top, left] = tile_at(i);
      const int64_t rows = std::min<int64_t>(2, output_[0] - top);
      const int64_t columns = std::min<int64_t>(2, output_[1] - left);
      const auto start_of = [&](int64_t row) {
        return ((image * output_[0] + top + row) * output_[1] + left) * outputs_;
      };
      float* results[4];
      for (int k = 0; k < 4; ++k) {
        results[k] = k / 2 < rows && k % 2 < columns ? y + start_of(k / 2) + k % 2 * outputs_ : outside.data<float>();
      }
      if (!HWY_DYNAMIC_DISPATCH(transform_output)(products + i * outputs_, out_stride, outputs_, bias, results)) {
        is_sound = false;
      }
      for (int64_t row = 0; row < rows; ++row) epilogue.apply(y, start_of(row), columns * outputs_);
    }
  });
  return is_sound;
}

}  // namespace milrun::tuned
#endif
