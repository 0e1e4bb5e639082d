#include "kernels/tuned/ranking.h"

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

// These rise with the value. Both zeros have one key, and every NaN has the highest.
uint32_t key_of(int32_t value) { return static_cast<uint32_t>(value) ^ 0x8000'0000; }
uint32_t key_of(float value) {
  const auto bits = std::bit_cast<int32_t>(value + 0.0F);
  return std::isnan(value) ? UINT32_MAX
                           : static_cast<uint32_t>(bits) ^ (static_cast<uint32_t>(bits >> 31) | 0x8000'0000);
}

// Entries hold a key above a position, and come in the order of their positions. `spare` is as long as they are.
void sort_by_radix(std::span<uint64_t> entries, std::span<uint64_t> spare) {
  for (int shift = 32; shift < 64; shift += 8) {
    std::array<uint32_t, 256> starts{};
    for (const uint64_t entry : entries) ++starts[(entry >> shift) & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const uint64_t entry : entries) spare[starts[(entry >> shift) & 255]++] = entry;
    std::swap(entries, spare);
  }
}

// Leaves the first `count` entries of a line in order at the start of `room`, which holds two lines.
template <class T>
void rank_line(const RankedLines& lines, const T* x, uint64_t* room) {
  const auto [outer, length, inner, count, ascending] = lines;
  const uint32_t flip = ascending ? 0 : UINT32_MAX;
  // Once so many are held, the worse ones go, and the worst that stays is the bar for later ones.
  const int64_t most_held = 4 * count + 32;
  uint64_t bar = UINT64_MAX;
  int64_t held = 0;
  for (int64_t i = 0; i < length; ++i) {
    const uint64_t entry = uint64_t{key_of(x[i * inner]) ^ flip} << 32 | static_cast<uint64_t>(i);
    if (entry > bar) continue;
    room[held++] = entry;
    if (held < most_held) continue;
    std::nth_element(room, room + count - 1, room + held);
    bar = room[count - 1];
    held = count;
  }
  if (length < most_held && length >= 64)
    return sort_by_radix({room, room + length}, {room + length, room + 2 * length});
  std::nth_element(room, room + count - 1, room + held);
  std::sort(room, room + count);
}

template <class T>
void rank_all(const RankedLines& lines, const T* x, T* values, int32_t* positions) {
  parallel_for(lines.outer * lines.inner, grain_of(4 * lines.length), [&](int64_t begin, int64_t end) {
    const Scratch room(2 * lines.length * sizeof(uint64_t));
    for (int64_t line = begin; line < end; ++line) {
      const T* from = x + line / lines.inner * lines.length * lines.inner + line % lines.inner;
      int64_t to = line / lines.inner * lines.count * lines.inner + line % lines.inner;
      rank_line(lines, from, room.data<uint64_t>());
      for (int64_t i = 0; i < lines.count; ++i, to += lines.inner) {
        const auto position = static_cast<int32_t>(room.data<uint64_t>()[i]);
        if (values != nullptr) values[to] = from[position * lines.inner];
        if (positions != nullptr) positions[to] = position;
      }
    }
  });
}

}  // namespace

void rank_lines(const RankedLines& lines, DType dtype, const void* x, void* values, int32_t* positions) {
  if (dtype == kFp32) return rank_all(lines, static_cast<const float*>(x), static_cast<float*>(values), positions);
  rank_all(lines, static_cast<const int32_t*>(x), static_cast<int32_t*>(values), positions);
}

}  // namespace milrun::tuned
