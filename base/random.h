#pragma once

#include <cmath>
#include <cstdint>
#include <iterator>
#include <numbers>

namespace milrun {

// SplitMix64's finalizer: neighbouring inputs give unrelated outputs.
constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// The seed of an independent stream.
constexpr uint64_t derive_seed(uint64_t seed, uint64_t stream) { return scramble(scramble(seed + 1) + stream); }

// Seeded numbers that are the same on every platform, which the standard library's distributions are not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(scramble(seed)) {}

  uint64_t bits() { return scramble(state_ += 0x9E3779B97F4A7C15); }
  // In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  // In [low, high], both included.
  int64_t integer(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }
  bool chance(double probability) { return uniform() < probability; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
  template <class Range>
  auto pick(const Range& options) {
    return *std::next(std::begin(options), integer(0, std::ssize(options) - 1));
  }

 private:
  uint64_t state_;
};

}  // namespace milrun
