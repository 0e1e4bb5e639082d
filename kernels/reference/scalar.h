#pragma once

#include <cmath>
#include <cstdint>

// Formulas for one element. A NaN argument gives NaN.
namespace milrun::ref {

inline double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
inline double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
inline double clip(double x, double low, double high) { return minimum(maximum(x, low), high); }
inline double relu(double x) { return maximum(x, 0); }
inline double leaky_relu(double x, double slope) { return x < 0 ? slope * x : x; }
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
// log(1 + exp(x)), in a form that cannot overflow.
inline double softplus(double x) { return relu(x) + std::log1p(std::exp(-std::abs(x))); }

double gelu(double x);
double gelu_by_tanh(double x);
double gelu_by_sigmoid(double x);

// Sums and products either of real numbers or of int32 values, which wrap. A double cannot hold the low bits of every
// int32 product, so wrapping cannot wait until the result is stored.
struct Arithmetic {
  bool wraps = false;

  double add(double a, double b) const { return wraps ? static_cast<int32_t>(bits(a) + bits(b)) : a + b; }
  double multiply(double a, double b) const { return wraps ? static_cast<int32_t>(bits(a) * bits(b)) : a * b; }

 private:
  static uint32_t bits(double whole) { return static_cast<uint32_t>(static_cast<int64_t>(whole)); }
};
inline constexpr Arithmetic kInt32Arithmetic{.wraps = true};

// Wraps. A negative exponent gives the truncated quotient: 0 unless the base is 1 or -1.
double int32_power(double base, double exponent);

}  // namespace milrun::ref
