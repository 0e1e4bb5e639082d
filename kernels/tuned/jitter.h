#pragma once

#include <cstdint>
#include <span>

namespace milrun::tuned {

// Moves values at random, as rounding them to a narrower float might have. Values that are exact or not finite stay.
struct Jitter {
  enum class Origin : uint8_t {
    kStored,    // Rounded already, so they cannot say whether they were exact. Only zeros count.
    kComputed,  // Exact if the narrower float holds them.
  };

  // A value's move depends on `seed` plus its position, and on nothing else.
  void operator()(std::span<double> values, uint64_t seed) const;

  Origin origin;
  double relative_unit;  // The narrower float's unit in the last place at 1, and at 0.
  double smallest_unit;
  double amplitude;  // A move is up to so many half units.
};

}  // namespace milrun::tuned
