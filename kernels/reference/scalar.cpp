#include "kernels/reference/scalar.h"

#include <numbers>

namespace milrun::ref {

// erfc(-z) is 1 + erf(z), without the cancellation at negative z.
double gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }

// Likewise, sigmoid(2z) is (1 + tanh(z)) / 2.
double gelu_by_tanh(double x) { return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }

double gelu_by_sigmoid(double x) { return x * sigmoid(1.702 * x); }

double int32_power(double base, double exponent) {
  if (exponent < 0 && std::abs(base) != 1) return 0;
  double power = 1;
  for (auto rest = static_cast<int64_t>(std::abs(exponent)); rest > 0; rest /= 2) {
    if (rest % 2 == 1) power = kInt32Arithmetic.multiply(power, base);
    base = kInt32Arithmetic.multiply(base, base);
  }
  return power;
}

}  // namespace milrun::ref
