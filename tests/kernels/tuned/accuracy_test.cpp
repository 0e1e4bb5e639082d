#include <cmath>
#include <limits>
#include <numbers>

#include "base/random.h"
#include "kernels/tuned/elementwise.h"
#include "runtime/ir/tensor.h"
#include "tests/kernels/tuned/every_target.h"

namespace milrun::testing {
namespace {

using tuned::Unary;
using Exact = long double;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Exact sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }

struct Claim {
  const char* name;
  Unary function;
  Exact (*exact)(Exact);
  double ulps;  // The largest error allowed, in units in the last place.
  tuned::Coefficients coefficients;
  // Whether the error may grow by what an error of two units in x would cause, as it does far out on the left.
  bool is_ill_conditioned = false;
};

const Claim kClaims[] = {
    {"exp", Unary::kExp, [](Exact x) { return std::exp(x); }, 1.5},
    {"log", Unary::kLog, [](Exact x) { return std::log(x); }, 2},
    {"sin", Unary::kSin, [](Exact x) { return std::sin(x); }, 3.5},
    {"cos", Unary::kCos, [](Exact x) { return std::cos(x); }, 3.5},
    {"tanh", Unary::kTanh, [](Exact x) { return std::tanh(x); }, 3},
    {"erf", Unary::kErf, [](Exact x) { return std::erf(x); }, 3},
    {"rsqrt", Unary::kRsqrt, [](Exact x) { return 1 / std::sqrt(x + 0); }, 1.5},
    {"elu", Unary::kElu, [](Exact x) { return x < 0 ? std::expm1(x) : x; }, 2, {1}},
    {"sigmoid", Unary::kSigmoid, sigmoid, 3},
    {"silu", Unary::kSwish, [](Exact x) { return x * sigmoid(x); }, 4, {1}},
    {"softplus", Unary::kSoftplus, [](Exact x) { return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))); }, 4},
    {"gelu", Unary::kGelu, [](Exact x) { return x * std::erfc(-x / std::numbers::sqrt2_v<Exact>) / 2; }, 6, {}, true},
    {"gelu_by_tanh",
     Unary::kGeluByTanh,
     [](Exact x) { return x * sigmoid(std::sqrt(8 / std::numbers::pi_v<Exact>) * (x + 0.044715L * x * x * x)); },
     6,
     {},
     true},
    {"floor", Unary::kFloor, [](Exact x) { return std::floor(x); }, 0},
    {"ceil", Unary::kCeil, [](Exact x) { return std::ceil(x); }, 0},
    {"round", Unary::kRound, [](Exact x) { return std::nearbyint(x); }, 0},
    {"fp16", Unary::kRoundToFp16, [](Exact x) -> Exact { return round_to(static_cast<double>(x), kFp16); }, 0},
};

// Every magnitude, with most near the origin. The special values come first and last, so they meet the tail too.
Tensor arguments(DType dtype) {
  const double tiny = ulp(0, dtype);
  const std::vector<double> special{std::nan(""), kInfinity, -kInfinity, 0.0, -0.0, tiny, -tiny};
  std::vector<double> values = special;
  Random random(1);
  const double exponents = std::log(highest_value(dtype));
  for (int i = 0; i < 4000; ++i) {
    values.insert(values.end(),
                  {random.uniform(-1.2, 1.2), random.uniform(-8, 8), random.uniform(-1.2, 1.1) * exponents,
                   (i % 2 == 0 ? 1 : -1) * std::exp(random.uniform(-1.2, 1) * exponents)});
  }
  for (int i = 1; i <= 800; ++i) values.push_back(i * std::numbers::pi / 2);
  values.insert(values.end(), special.begin(), special.end());
  return Tensor::of(dtype, {std::ssize(values)}, values);
}

Tensor apply(const Claim& claim, const Tensor& x) {
  Tensor y(x.dtype(), x.shape());
  const tuned::Stream stream{x.data()};
  tuned::unary_kernel(claim.function, x.dtype())(&stream, y.mutable_data(), x.count(), claim.coefficients);
  return y;
}

double error_in_ulps(const Claim& claim, double x, double got, DType dtype) {
  const Exact exact = claim.exact(x);
  const double nearest = round_to(static_cast<double>(exact), dtype);
  if (!std::isfinite(nearest) || !std::isfinite(got)) {
    return got == nearest || (std::isnan(got) && std::isnan(nearest)) ? 0 : kInfinity;
  }
  const Exact excused =
      claim.is_ill_conditioned && x < 0 ? std::abs(claim.exact(x + 2 * Exact{ulp(x, dtype)}) - exact) : 0;
  // A denormal factor has lost digits, which a product with it cannot get back.
  const double unit = std::max(ulp(nearest, dtype), std::min(std::abs(x), 1000.0) * ulp(0, dtype));
  return static_cast<double>((std::abs(got - exact) - excused) / unit);
}

TEST(TunedMath, StaysWithinItsStatedError) {
  for (const DType dtype : {kFp32, kFp64}) {
    const Tensor x = arguments(dtype);
    on_every_target([&] {
      for (const Claim& claim : kClaims) {
        const Tensor y = apply(claim, x);
        std::pair<double, double> worst;
        for (int64_t i = 0; i < x.count(); ++i) {
          worst = std::max(worst, {error_in_ulps(claim, x.at(i), y.at(i), dtype), x.at(i)});
        }
        EXPECT_LE(worst.first, claim.ulps) << claim.name << " at " << dtype << " of " << worst.second;
      }
    });
  }
}

TEST(TunedMath, GivesAValueTheSameResultAtEveryPosition) {
  on_every_target([] {
    for (const Claim& claim : kClaims) {
      for (const double value : {0.7, -2.3, 1e-40, 3000.0}) {
        const std::vector<double> y = apply(claim, Tensor::full(kFp32, {37}, value)).to_vector();
        const auto differ = [](double a, double b) { return std::bit_cast<uint64_t>(a) != std::bit_cast<uint64_t>(b); };
        EXPECT_EQ(std::ranges::adjacent_find(y, differ), y.end()) << claim.name << " of " << value;
      }
    }
  });
}

}  // namespace
}  // namespace milrun::testing
