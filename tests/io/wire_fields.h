#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Protobuf's wire form, for files that no writer would make.
namespace milrun::testing {

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// What goes before the contents of a string or a message.
inline std::string field_start(uint64_t number, size_t size_bytes) {
  return varint(number << 3 | 2) + varint(size_bytes);
}
inline std::string field(uint64_t number, std::string_view contents) {
  return field_start(number, contents.size()).append(contents);
}

}  // namespace milrun::testing
