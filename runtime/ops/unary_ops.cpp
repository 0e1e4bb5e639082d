#include <cmath>

#include "runtime/ops/call.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

OpDef unary(std::string_view name, DTypeSet dtypes, double (*function)(double), Nature nature = Nature::kArithmetic) {
  return {
      .name = name,
      .parameters = {input("x", dtypes)},
      .nature = nature,
      .reference = [function](Call& c) { std::ranges::transform(c.in("x"), c.out().begin(), function); },
  };
}

OpDef with_epsilon(std::string_view name, double default_epsilon, double (*function)(double)) {
  return {
      .name = name,
      .versions = {kIos15, kIos17},
      .parameters = {input("x", kFloats),
                     parameter("epsilon").like("x").from(kIos17, kFloats).or_default(default_epsilon)},
      .reference =
          [function](Call& c) {
            const double epsilon = c.real("epsilon");
            std::ranges::transform(c.in("x"), c.out().begin(), [&](double x) { return function(x + epsilon); });
          },
  };
}

}  // namespace

std::vector<OpDef> unary_ops() {
  return {
      unary(
          "abs", kNumbers, [](double x) { return std::abs(x); }, Nature::kExact),
      unary("exp", kFloats, [](double x) { return std::exp(x); }),
      with_epsilon("inverse", 1e-4, [](double x) { return 1 / x; }),
  };
}

}  // namespace milrun
