#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace milrun {

enum class FileKind : uint8_t { kUnknown, kEmpty, kLfsPointer, kZip, kNpy, kPng, kJpeg, kPickle, kPte, kOther };

// Goes by the first bytes, never by a file's name.
FileKind kind_of(std::string_view contents);

// For a file that is not what was `wanted`, such as "an .npy array": says what it is instead, where that can be told.
std::string wrong_kind(std::string_view contents, std::string_view wanted);

}  // namespace milrun
