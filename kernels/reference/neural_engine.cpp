#include "kernels/reference/neural_engine.h"

#include <bit>
#include <cmath>
#include <mutex>
#include <vector>

#include "base/dtype.h"
#include "kernels/reference/array.h"
#include "kernels/reference/scalar.h"

namespace milrun::ref {
namespace {

struct Decoded {
  double value = 0;
  int exponent = -14;
};

// The highest exponent is one like any other, so inf is 65536, and a NaN, made quiet, lies beyond.
Decoded decoded(float fp16) {
  const int fraction = std::isnan(fp16) ? 0x200 | static_cast<int>(std::bit_cast<uint32_t>(fp16) >> 13) : 0;
  const int bits = to_fp16_bits(fp16) | (fraction & 0x3FF);
  const int field = (bits >> 10) & 31;
  const int exponent = std::max(field, 1) - 15;
  const double magnitude = std::ldexp((bits & 0x3FF) / 1024.0 + (field > 0 ? 1 : 0), exponent);
  return {std::signbit(fp16) ? -magnitude : magnitude, exponent};
}

// The nearest fp16 value, ties away from zero.
float rounded_away(double value) {
  const double unit = ulp(value, kFp16);
  return static_cast<float>(round_to(std::round(value / unit) * unit, kFp16));
}

float sum_of_products(float bias, std::span<const Decoded> xs, std::span<const Decoded> ws) {
  const auto overflows = [](int64_t steps) { return std::abs(steps) * ane::kStep >= ane::kSumLimit; };
  int64_t steps = std::llround(decoded(bias).value / ane::kStep);
  for (size_t i = 0; i < xs.size() && !overflows(steps); ++i) {
    if (xs[i].exponent + ws[i].exponent > ane::kHighestSkippedExponent)
      steps += std::llround(xs[i].value * ws[i].value / ane::kStep);
  }
  if (overflows(steps)) return steps > 0 ? INFINITY : -INFINITY;
  return rounded_away(static_cast<double>(steps) * ane::kStep);
}

void contract_on_neural_engine(const Contraction& sizes, const Contraction::Data& whole) {
  const int64_t cells = sizes.cells();
  const int64_t depth = sizes.depth();
  std::vector<Decoded> left(sizes.rows * depth);
  std::vector<Decoded> right(depth);
  std::vector<int64_t> places(cells);
  for (int64_t member = 0; member < sizes.batch.count(); ++member) {
    const Contraction::Data data = sizes.member(whole, member);
    for (int64_t i = 0; i < std::ssize(left); ++i)
      left[i] = decoded(data.left[i / depth * sizes.left.row + i % depth / cells * sizes.left.column + i % cells]);
    for (int64_t column = 0; column < sizes.columns; ++column) {
      sizes.place_cells(column, places.data(), 1);
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t place = places[k % cells];
        right[k] = place < 0 ? Decoded() : decoded(data.right[k / cells * sizes.right.row + place]);
      }
      for (int64_t row = 0; row < sizes.rows; ++row) {
        const float bias = data.bias != nullptr ? data.bias[row * sizes.bias.row + column * sizes.bias.column] : 0;
        data.result[row * sizes.result.row + column] =
            sum_of_products(bias, std::span(left).subspan(row * depth, depth), right);
      }
    }
  }
}

void combine_on_neural_engine(const ane::Combination& how, const float* x, const float* y, float* result) {
  using enum ane::Combination::Kind;
  const Array xs(x, how.x);
  const Array ys(y, how.y);
  for_each_index(broadcast(how.x, how.y), [&](const Index& index) {
    const double a = decoded(xs[xs.broadcast_position(index)]).value;
    const double b = decoded(ys[ys.broadcast_position(index)]).value;
    *result++ = rounded_away(how.kind == kMul ? a * b : how.kind == kAdd ? a + b : a - b);
  });
}

// The device interpolates between 33 points. Its own were not published, so these are the function's values, and a
// result is kept within the largest error that was measured.
struct Interpolation {
  double (*function)(double);
  double reach;  // The points span -reach to reach.
  int pieces;    // Twice 32 where one table serves both signs.
  double most_error;
  bool is_flat_outside = false;

  double operator()(double x) const {
    const double exact = function(x);
    if (!(std::abs(x) < reach)) return is_flat_outside ? function(clip(x, -reach, reach)) : exact;
    const double width = 2 * reach / pieces;
    const double start = std::floor(x / width) * width;
    const double line = std::lerp(function(start), function(start + width), (x - start) / width);
    double result = round_to(clip(line, exact - most_error, exact + most_error), kFp16);
    if (std::abs(result - exact) > most_error) result += std::copysign(ulp(result, kFp16), exact - result);
    return result;
  }
};

double activate(TabledActivation activation, double x) {
  constexpr Interpolation kInterpolations[] = {
      {sigmoid, 8, 32, 3.4e-3, true},
      {[](double v) { return std::tanh(v); }, 4, 64, 1.6e-3},
      {[](double v) { return std::erf(v); }, 2, 64, 8.6e-4},
      {gelu, 4, 32, 6.2e-3},
      {[](double v) { return v * sigmoid(v); }, 8, 32, 1.5e-2},
  };
  if (activation == TabledActivation::kSoftplus) return x > 10.4 ? 0 : softplus(x);
  return kInterpolations[static_cast<int>(activation)](x);
}

}  // namespace

const ane::Kernels kNeuralEngine{contract_on_neural_engine, combine_on_neural_engine};

std::span<const float> activation_table(TabledActivation activation) {
  static struct {
    std::once_flag once;
    std::vector<float> results;
  } tables[static_cast<int>(TabledActivation::kSoftplus) + 1];
  auto& table = tables[static_cast<int>(activation)];
  std::call_once(table.once, [&] {
    table.results.resize(1 << 16);
    for (size_t bits = 0; bits < table.results.size(); ++bits)
      table.results[bits] = static_cast<float>(round_to(activate(activation, from_fp16_bits(bits)), kFp16));
  });
  return table.results;
}

double unshifted_log_sum_exp(std::span<const double> values) {
  double total = 0;
  for (const double value : values) total += round_to(std::exp(value), kFp16);
  total = round_to(total, kFp16);
  return std::isinf(total) ? 0 : std::log(total);
}

}  // namespace milrun::ref
