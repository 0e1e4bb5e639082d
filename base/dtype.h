#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

namespace milrun {

// MIL's element types. A bool takes one byte; types under 8 bits form one bit stream, lowest bit first.
enum class DType : uint8_t {
  kBool,
  kString,
  kFp16,
  kFp32,
  kFp64,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint1,
  kUint2,
  kUint3,
  kUint4,
  kUint6,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
};
using enum DType;
inline constexpr int kDTypeCount = static_cast<int>(kUint64) + 1;

constexpr bool is_float(DType dtype) { return dtype >= kFp16 && dtype <= kFp64; }
constexpr bool is_integer(DType dtype) { return dtype >= kInt4; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= kInt4 && dtype <= kInt64; }

// MIL's spelling, such as `fp16`.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

int bit_width(DType dtype);
inline size_t byte_size(DType dtype, int64_t count) { return (static_cast<size_t>(count) * bit_width(dtype) + 7) / 8; }

// The finite range.
double lowest_value(DType dtype);
double highest_value(DType dtype);

// The distance between neighbouring values of a float type at `value`: its unit in the last place.
double ulp(double value, DType dtype);

// The nearest value of `dtype`. Floats round to even. Integers drop the fraction and wrap, with NaN and infinities as
// 0. A bool is `value != 0`.
double round_to(double value, DType dtype);

uint16_t to_fp16_bits(double value);
float from_fp16_bits(uint16_t bits);

template <class T>
inline constexpr DType kDTypeOf = T::kNoSuchDType;
template <>
inline constexpr DType kDTypeOf<float> = kFp32;
template <>
inline constexpr DType kDTypeOf<double> = kFp64;
template <>
inline constexpr DType kDTypeOf<int32_t> = kInt32;
template <>
inline constexpr DType kDTypeOf<int64_t> = kInt64;
template <>
inline constexpr DType kDTypeOf<uint8_t> = kUint8;

}  // namespace milrun
