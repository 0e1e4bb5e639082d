#include "kernels/reference/creation.h"

#include <cmath>

#include "base/error.h"

namespace milrun::ref {

Sequence range_sequence(double start, double end, double step, DType arithmetic) {
  const auto rounded = [&](double value) { return round_to(value, arithmetic); };
  const double length = std::ceil(rounded(rounded(rounded(end) - rounded(start)) / rounded(step)));
  require(std::isfinite(length) && std::isfinite(step) && length <= highest_value(kUint32), "a range from ", start,
          " to ", end, " by ", step, " has no length that a tensor can have");
  const auto count = static_cast<int64_t>(std::max(length, 0.0));
  return {.length = count, .start = start, .step = step, .halfway = count};
}

Sequence linspace_sequence(double start, double end, int64_t steps, DType arithmetic) {
  if (steps <= 1) return {.length = steps, .start = start, .halfway = steps};
  const auto intervals = static_cast<double>(steps - 1);
  const double step = round_to(round_to(end - start, arithmetic) / intervals, arithmetic);
  return {.length = steps, .start = start, .step = step, .halfway = steps / 2, .last = end};
}

void fill_sequence(const Sequence& sequence, Out y) {
  // An end stays exact even if the step overflowed.
  const auto advanced = [&](double from, int64_t steps) { return steps == 0 ? from : from + steps * sequence.step; };
  for (int64_t i = 0; i < sequence.length; ++i) {
    y[i] = i < sequence.halfway ? advanced(sequence.start, i) : advanced(sequence.last, i - (sequence.length - 1));
  }
}

}  // namespace milrun::ref
