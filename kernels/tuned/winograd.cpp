#include "kernels/tuned/winograd.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/tuned/convert.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

constexpr int64_t kTaps = 9;

Shape tiles_of(const ConvGeometry& g, int side) {
  return {g.batch, ceil_div(g.window.output[0], side), ceil_div(g.window.output[1], side)};
}

// Each block reads all of the weights, so it is as large as the cache allows, and the blocks are of like size.
int64_t tiles_per_block(const ConvGeometry& g, int side) {
  const int64_t channels = (g.in_channels + g.out_channels) / g.groups;
  const int64_t most = channels <= 128 ? 3072 / channels : 60;
  const int64_t tiles = tiles_of(g, side).count();
  return std::min(tiles, round_up(ceil_div(tiles, ceil_div(tiles, most)), ProductTile::kRows));
}

}  // namespace

int Winograd::side_for(const ConvGeometry& geometry) {
  const Window& window = geometry.window;
  const auto is_wide = [&](int64_t channels) { return channels / geometry.groups >= WinogradTile::kFewestChannels; };
  const bool applies = window.kernel == Shape{3, 3} && window.strides == Shape{1, 1} && window.dilations == Shape{1, 1};
  if (!applies || !is_wide(geometry.in_channels) || !is_wide(geometry.out_channels)) return 0;
  const int64_t shortest = std::min(window.output[0], window.output[1]);
  return shortest >= 14 ? 4 : shortest >= 6 ? 2 : 0;
}

int Winograd::side_for_weight(const ConvGeometry& geometry, const void* weight, DType weight_dtype) {
  constexpr float kWidestSpread = 16;   // Between the taps of one filter, each summed over the channels.
  constexpr float kFewestChannels = 3;  // A filter's size over that of its largest channel.
  const int64_t inputs = geometry.in_channels / geometry.groups;
  std::vector<float> filter(inputs * kTaps);
  bool is_spread_over_channels = true;
  bool has_short_fractions_only = true;  // Then small tiles keep a sum of integers exact.
  for (int64_t o = 0; o < geometry.out_channels; ++o) {
    convert(skip_bytes(weight, byte_size(weight_dtype, o * std::ssize(filter))), weight_dtype, filter.data(), kFp32,
            std::ssize(filter));
    std::array<float, kTaps> by_tap{};
    float largest_channel = 0;
    for (int64_t i = 0; i < inputs; ++i) {
      float channel = 0;
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        by_tap[tap] += std::abs(filter[i * kTaps + tap]);
        channel += std::abs(filter[i * kTaps + tap]);
      }
      largest_channel = std::max(largest_channel, channel);
    }
    const float total = std::reduce(by_tap.begin(), by_tap.end());
    if (!std::isfinite(total) || std::ranges::min(by_tap) * kWidestSpread < std::ranges::max(by_tap)) return 0;
    is_spread_over_channels &= total >= kFewestChannels * largest_channel;
    has_short_fractions_only &= std::ranges::all_of(filter, [](float w) { return std::trunc(w * 64) == w * 64; });
  }
  return is_spread_over_channels && !has_short_fractions_only ? 4 : 2;
}

Winograd::Winograd(const ConvGeometry& geometry, int side, Layouts layouts, DType weight_dtype)
    : tile_(WinogradTile::of_side(side)),
      window_(geometry.window),
      groups_(geometry.groups),
      inputs_(geometry.in_channels / groups_),
      outputs_(geometry.out_channels / groups_),
      tiles_(tiles_of(geometry, side)),
      staging_(Shape{geometry.batch, geometry.in_channels}.joined(window_.input),
               Shape{geometry.batch, geometry.out_channels}.joined(window_.output), {}, layouts, kFp32),
      margin_(inputs_),
      weight_dtype_(weight_dtype),
      block_tiles_(tiles_per_block(geometry, side)),
      full_block_(matrix_product(kFp32, block_tiles_, inputs_, outputs_, kFp32, /*transposed=*/true)),
      last_block_(matrix_product(kFp32, (tiles_.count() - 1) % block_tiles_ + 1, inputs_, outputs_, kFp32, true)) {}

void Winograd::pack(const void* weight, void* packed) const {
  for (int64_t group = 0; group < groups_; ++group) {
    pack_group(skip_bytes(weight, byte_size(weight_dtype_, group * outputs_ * inputs_ * kTaps)),
               skip_bytes(packed, packed_bytes() / groups_ * group));
  }
}

void Winograd::pack_group(const void* weight, void* packed) const {
  // A few filters at a time, so that nothing the size of the weight is needed on the way.
  const int64_t width = tile_kernel(kFp32, kFp32).panel_width;
  const int64_t stride = width * inputs_ + 16;
  const Product panel = matrix_product(kFp32, 1, inputs_, width, kFp32, /*transposed=*/true);
  parallel_for(ceil_div(outputs_, width), 1, [&](int64_t begin, int64_t end) {
    std::vector<double> filters(width * inputs_ * kTaps);
    std::vector<float> positions(tile_.positions() * stride);
    for (int64_t n = begin; n < end; ++n) {
      const int64_t count = std::min(width, outputs_ - n * width) * inputs_;
      convert(skip_bytes(weight, byte_size(weight_dtype_, n * std::ssize(filters))), weight_dtype_, filters.data(),
              kFp64, count * kTaps);
      for (int64_t k = 0; k < count; ++k) tile_.transform_filter(&filters[k * kTaps], &positions[k], stride);
      for (int64_t p = 0; p < tile_.positions(); ++p)
        panel.pack(&positions[p * stride],
                   skip_bytes(packed, p * full_block_.packed_bytes() + n * panel.packed_bytes()));
    }
  });
}

void Winograd::operator()(const Conv::Call& call, const Epilogue& epilogue) const {
  staging_.run(call.x, call.y, call.scratch, [&](const void* x, void* y) {
    if (groups_ == 1) return run_group({x, call.weight, call.packed_weight, call.bias, y}, epilogue);
    parallel_for_outer(groups_, groups_ % thread_count() == 0 ? 1 : 4, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t to_outputs = byte_size(kFp32, group * outputs_);
        run_group({skip_bytes(x, byte_size(kFp32, group * inputs_)),
                   skip_bytes(call.weight, byte_size(weight_dtype_, group * outputs_ * inputs_ * kTaps)),
                   skip_bytes(call.packed_weight, packed_bytes() / groups_ * group),
                   call.bias != nullptr ? skip_bytes(call.bias, to_outputs) : nullptr, skip_bytes(y, to_outputs)},
                  {});
      }
    });
    epilogue.apply_to_all(y, sizeof(float), tiles_[0] * window_.output.count() * groups_ * outputs_);
  });
}

void Winograd::run_group(const Conv::Call& call, const Epilogue& epilogue) const {
  const Scratch flags(tiles_.count());
  bool* is_done = flags.data<bool>();
  // With only a few blocks, the threads share each one, or some would stand idle.
  const int64_t blocks = ceil_div(tiles_.count(), block_tiles_);
  const bool divides_well = blocks % thread_count() == 0 || blocks >= 4 * thread_count();
  parallel_for(blocks, divides_well ? 1 : blocks, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * block_tiles_; first < end * block_tiles_; first += block_tiles_)
      run_block(first, call, epilogue, is_done + first);
  });

  std::array<int64_t, 48> left_over{};
  size_t count = 0;
  for (int64_t tile = 0; tile < tiles_.count(); ++tile) {
    if (!is_done[tile]) left_over[count++] = tile;
    if (count == left_over.size() || (count > 0 && tile + 1 == tiles_.count()))
      run_directly({left_over.data(), std::exchange(count, 0)}, call, epilogue);
  }
}

Winograd::Place Winograd::place_of(int64_t tile) const {
  const int64_t row = tile / tiles_[2];
  const int64_t top = row % tiles_[1] * tile_.side;
  const int64_t left = tile % tiles_[2] * tile_.side;
  return {row / tiles_[1], top, left, std::min<int64_t>(tile_.side, window_.output[0] - top),
          std::min<int64_t>(tile_.side, window_.output[1] - left)};
}

Winograd::Patch Winograd::patch_at(const Place& place, const void* x) const {
  const auto height = static_cast<uint64_t>(window_.input[0]);
  const auto width = static_cast<uint64_t>(window_.input[1]);
  const uint64_t top = place.top - window_.pad_before[0];
  const uint64_t left = place.left - window_.pad_before[1];
  const float* image = static_cast<const float*>(x) + place.image * height * width * groups_ * inputs_;
  const uint64_t side = tile_.side + 2;
  Patch patch;
  auto* pixel = patch.begin();
  for (uint64_t row = top; row != top + side; ++row) {
    for (uint64_t column = left; column != left + side; ++column)
      *pixel++ = row < height && column < width ? image + (row * width + column) * groups_ * inputs_ : margin_.data();
  }
  return patch;
}

int64_t Winograd::y_offset(const Place& place, int64_t row) const {
  return ((place.image * window_.output[0] + place.top + row) * window_.output[1] + place.left) * groups_ * outputs_;
}

void Winograd::run_block(int64_t first, const Conv::Call& call, const Epilogue& epilogue, bool* is_done) const {
  const int64_t count = std::min(block_tiles_, tiles_.count() - first);
  const int64_t positions = tile_.positions();
  // The extra cache line keeps the positions from sharing a set of the cache.
  const int64_t in_stride = count * inputs_ + 16;
  const int64_t out_stride = count * outputs_ + 16;
  // The products of one position take the room that the positions before it no longer need.
  const bool reuses_room = thread_count() == 1;
  const int64_t lead =
      reuses_room ? std::max(out_stride, positions * (out_stride - in_stride) + in_stride) : positions * out_stride;
  const Scratch scratch((lead + positions * in_stride) * sizeof(float));
  auto* products = scratch.data<float>();
  float* transformed = products + lead;

  parallel_for(count, grain_of(positions * inputs_), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Place place = place_of(first + i);
      const Patch patch = patch_at(place, call.x);
      is_done[i] = tile_.suits_patch(patch.data(), inputs_, place.rows, place.columns);
      tile_.transform_input(patch.data(), inputs_, transformed + i * inputs_, in_stride);
    }
  });

  const Product& product = count == block_tiles_ ? full_block_ : last_block_;
  parallel_for(positions, grain_of(product.multiply_adds(), kMultiplyAddsPerThread), [&](int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) {
      product({.x = transformed + p * in_stride,
               .weights = {skip_bytes(call.packed_weight, p * product.packed_bytes()), true},
               .y = products + p * out_stride,
               .next_weights = skip_bytes(call.packed_weight, (p + 1 < end ? p + 1 : begin) * product.packed_bytes())});
    }
  });

  parallel_for(count, grain_of(positions * outputs_), [&](int64_t begin, int64_t end) {
    const Scratch outside(outputs_ * sizeof(float));
    auto* y = static_cast<float*>(call.y);
    for (int64_t i = begin; i < end; ++i) {
      const Place place = place_of(first + i);
      std::array<float*, WinogradTile::kMostPixels> results;
      auto* result = results.begin();
      for (int row = 0; row < tile_.side; ++row) {
        const int64_t start = y_offset(place, row);
        for (int column = 0; column < tile_.side; ++column)
          *result++ = row < place.rows && column < place.columns ? y + start + column * groups_ * outputs_
                                                                 : outside.data<float>();
      }
      is_done[i] = is_done[i] && tile_.transform_output(products + i * outputs_, out_stride, outputs_,
                                                        static_cast<const float*>(call.bias), results.data());
      for (int64_t row = 0; is_done[i] && row < place.rows; ++row)
        epilogue.apply(y, y_offset(place, row), place.columns * outputs_);
    }
  });
}

void Winograd::run_directly(std::span<const int64_t> tiles, const Conv::Call& call, const Epilogue& epilogue) const {
  const int64_t side = tile_.side;
  const Shape x_shape{std::ssize(tiles), side + 2, side + 2, inputs_};
  const Shape y_shape{std::ssize(tiles), side, side, outputs_};
  const Scratch patches(x_shape.count() * sizeof(float));
  const Scratch results(y_shape.count() * sizeof(float));
  auto* pixel = patches.data<float>();
  for (const int64_t tile : tiles) {
    const Patch patch = patch_at(place_of(tile), call.x);
    for (int i = 0; i < tile_.positions(); ++i) pixel = std::copy_n(patch[i], inputs_, pixel);
  }
  const int64_t row_stride = x_shape.strides()[1];
  const std::array<Segment, 3> terms{{{0, 3 * inputs_}, {row_stride, 3 * inputs_}, {2 * row_stride, 3 * inputs_}}};
  const Product product(kFp32, {y_shape.erased(3), x_shape.strides().erased(3), y_shape.strides().erased(3)}, terms,
                        {weight_dtype_, outputs_, inputs_ * kTaps, {kTaps, inputs_}, {1, kTaps}});
  product({patches.data(), {call.weight}, call.bias, results.data()});
  for (int64_t i = 0; i < std::ssize(tiles); ++i) {
    const Place place = place_of(tiles[i]);
    for (int64_t row = 0; row < place.rows; ++row) {
      auto* y = static_cast<float*>(call.y);
      for (int64_t column = 0; column < place.columns; ++column) {
        std::copy_n(results.data<float>() + ((i * side + row) * side + column) * outputs_, outputs_,
                    y + y_offset(place, row) + column * groups_ * outputs_);
      }
      epilogue.apply(y, y_offset(place, row), place.columns * outputs_);
    }
  }
}

}  // namespace milrun::tuned
