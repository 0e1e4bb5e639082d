#include "kernels/reference/random.h"

#include <span>
#include <vector>

#include "base/error.h"

namespace milrun::ref {

void draw_categories(Random& random, bool logits, In x, Out y) {
  const int64_t categories = x.size(-1);
  const int64_t draws = y.size(-1);
  std::vector<double> running_total;
  for (int64_t row = 0; row * draws < y.size(); ++row) {
    const std::span<const double> weights(x.begin() + row * categories, categories);
    double peak = -HUGE_VAL;  // Subtracted so that exp cannot overflow.
    for (const double weight : weights) peak = std::max(peak, weight);
    double total = 0;
    running_total.clear();
    for (const double weight : weights) {
      require(logits || weight >= 0, "row ", row, " of x holds ", weight, ", which is not a probability");
      running_total.push_back(total += logits ? std::exp(weight - peak) : weight);
    }
    require(total > 0 && std::isfinite(total), "row ", row, " of x is no distribution: its weights add up to ", total);
    for (int64_t draw = 0; draw < draws; ++draw) {
      // In (0, total], so that a category without weight is never drawn.
      const double target = (1 - random.uniform()) * total;
      y[row * draws + draw] = std::ranges::lower_bound(running_total, target) - running_total.begin();
    }
  }
}

}  // namespace milrun::ref
