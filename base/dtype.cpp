#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <ostream>

namespace milrun {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

constexpr std::array<Traits, kDTypeCount> kTraits{{
    {"bool", 8},   {"string", 0}, {"fp16", 16},   {"fp32", 32},   {"fp64", 64},   {"int4", 4},  {"int8", 8},
    {"int16", 16}, {"int32", 32}, {"int64", 64},  {"uint1", 1},   {"uint2", 2},   {"uint3", 3}, {"uint4", 4},
    {"uint6", 6},  {"uint8", 8},  {"uint16", 16}, {"uint32", 32}, {"uint64", 64},
}};

constexpr double kFp16Max = 65504;

// 2 to the power of the value's exponent; 0 for a denormal.
double binade(double value) { return std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FF0000000000000); }

double round_to_fp16(double value) {
  if (std::abs(value) >= kFp16Max + 16) return value * std::numeric_limits<double>::infinity();
  // The sum's last place is fp16's at this magnitude, so the addition itself rounds, ties to even.
  const double shifter = ulp(value, kFp16) * 0x1.8p52;
  return std::copysign((value + shifter) - shifter, value);
}

double wrap_to_integer(double value, DType dtype) {
  if (!std::isfinite(value)) return 0;
  const double whole = std::trunc(value) + 0.0;  // Adding 0 turns -0 into 0.
  if (whole >= lowest_value(dtype) && whole <= highest_value(dtype)) return whole;
  const double period = std::ldexp(1.0, bit_width(dtype));
  const double rest = std::fmod(whole, period) + 0.0;
  if (rest < lowest_value(dtype)) return std::min(rest + period, highest_value(dtype));
  return rest > highest_value(dtype) ? rest - period : rest;
}

}  // namespace

std::string_view name_of(DType dtype) { return kTraits[static_cast<int>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kTraits, name, &Traits::name);
  if (found == kTraits.end()) return std::nullopt;
  return static_cast<DType>(found - kTraits.begin());
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

int bit_width(DType dtype) { return kTraits[static_cast<int>(dtype)].bits; }

double lowest_value(DType dtype) {
  if (is_float(dtype)) return -highest_value(dtype);
  return is_signed_integer(dtype) ? -static_cast<double>(uint64_t{1} << (bit_width(dtype) - 1)) : 0;
}

double highest_value(DType dtype) {
  switch (dtype) {
    case kBool:
      return 1;
    case kFp16:
      return kFp16Max;
    case kFp32:
      return std::numeric_limits<float>::max();
    case kFp64:
      return std::numeric_limits<double>::max();
    case kInt64:
      return 0x1.fffffffffffffp62;  // The largest double that converts back.
    case kUint64:
      return 0x1.fffffffffffffp63;
    default:
      return static_cast<double>((uint64_t{1} << (bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0))) - 1);
  }
}

double ulp(double value, DType dtype) {
  switch (dtype) {
    case kFp16:
      return std::max(binade(value), 0x1p-14) * 0x1p-10;
    case kFp32:
      return std::max(binade(value), 0x1p-126) * 0x1p-23;
    case kFp64:
      return std::max(binade(value), 0x1p-1022) * 0x1p-52;
    default:
      return 0;
  }
}

double round_to(double value, DType dtype) {
  switch (dtype) {
    case kBool:
      return value != 0 ? 1 : 0;
    case kFp16:
      return round_to_fp16(value);
    case kFp32:
      return static_cast<float>(value);
    case kFp64:
      return value;
    default:
      return wrap_to_integer(value, dtype);
  }
}

uint16_t to_fp16_bits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7E00;
  const double magnitude = std::abs(round_to_fp16(value));
  if (magnitude > kFp16Max) return sign | 0x7C00;
  if (magnitude < 0x1p-14) return sign | static_cast<int>(magnitude * 0x1p24);
  return sign | static_cast<int>((std::bit_cast<uint64_t>(magnitude) >> 42) - ((1023 - 15) << 10));
}

float from_fp16_bits(uint16_t bits) {
  const uint32_t body = bits & 0x7FFFU;
  float magnitude = std::bit_cast<float>((body << 13) + ((127U - 15) << 23));
  if (body < 0x0400) magnitude = static_cast<float>(body) * 0x1p-24F;
  if (body >= 0x7C00) magnitude = std::bit_cast<float>((body << 13) | 0x7F800000);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

}  // namespace milrun
