#include "kernels/reference/convert.h"

#include <cstring>

#include "base/error.h"

namespace milrun::ref {
namespace {

template <class T>
T read(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

// A 3- or 6-bit element may straddle two bytes.
int read_packed(const void* data, int width, int64_t index) {
  const auto* bytes = static_cast<const uint8_t*>(data) + index * width / 8;
  const int shift = static_cast<int>(index * width % 8);
  const int window = bytes[0] | (shift + width > 8 ? bytes[1] << 8 : 0);
  return (window >> shift) & ((1 << width) - 1);
}

void write_packed(void* data, int width, int64_t index, int value) {
  auto* bytes = static_cast<uint8_t*>(data) + index * width / 8;
  const int shift = static_cast<int>(index * width % 8);
  const int mask = ((1 << width) - 1) << shift;
  const int bits = (value << shift) & mask;
  bytes[0] = (bytes[0] & ~mask) | bits;
  if (shift + width > 8) bytes[1] = (bytes[1] & ~(mask >> 8)) | (bits >> 8);
}

}  // namespace

double load(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case kBool:
      return read<uint8_t>(data, index) != 0 ? 1 : 0;
    case kFp16:
      return from_fp16_bits(read<uint16_t>(data, index));
    case kFp32:
      return read<float>(data, index);
    case kFp64:
      return read<double>(data, index);
    case kInt4:
      return (read_packed(data, 4, index) ^ 8) - 8;
    case kInt8:
      return read<int8_t>(data, index);
    case kInt16:
      return read<int16_t>(data, index);
    case kInt32:
      return read<int32_t>(data, index);
    case kInt64:
      return static_cast<double>(read<int64_t>(data, index));
    case kUint8:
      return read<uint8_t>(data, index);
    case kUint16:
      return read<uint16_t>(data, index);
    case kUint32:
      return read<uint32_t>(data, index);
    case kUint64:
      return static_cast<double>(read<uint64_t>(data, index));
    case kString:
      throw Error("a string is not a number");
    default:
      return read_packed(data, bit_width(dtype), index);
  }
}

void store(void* data, DType dtype, int64_t index, double value) {
  switch (dtype) {
    case kFp16:
      return write(data, index, to_fp16_bits(value));
    case kFp32:
      return write(data, index, static_cast<float>(value));
    case kFp64:
      return write(data, index, value);
    case kUint64:
      return write(data, index, static_cast<uint64_t>(round_to(value, dtype)));
    case kString:
      throw Error("a number is not a string");
    default:
      break;
  }
  const auto whole = static_cast<int64_t>(round_to(value, dtype));
  switch (const int width = bit_width(dtype)) {
    case 8:
      return write(data, index, static_cast<uint8_t>(whole));
    case 16:
      return write(data, index, static_cast<uint16_t>(whole));
    case 32:
      return write(data, index, static_cast<uint32_t>(whole));
    case 64:
      return write(data, index, whole);
    default:
      return write_packed(data, width, index, static_cast<int>(whole));
  }
}

void convert(const void* source, DType from, void* target, DType to, int64_t count) {
  if (count > 0 && bit_width(to) < 8) std::memset(target, 0, byte_size(to, count));  // The spare bits too.
  for (int64_t i = 0; i < count; ++i) store(target, to, i, load(source, from, i));
}

void round_in_place(void* data, DType held, DType declared, int64_t count) {
  for (int64_t i = 0; i < count; ++i) store(data, held, i, round_to(load(data, held, i), declared));
}

}  // namespace milrun::ref
