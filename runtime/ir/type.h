#pragma once

#include <iosfwd>
#include <optional>
#include <string_view>

#include "base/dtype.h"
#include "base/shape.h"

namespace milrun {

enum class Opset : uint8_t { kIos15 = 15, kIos16 = 16, kIos17 = 17, kIos18 = 18, kIos26 = 26 };
using enum Opset;
inline constexpr Opset kOpsets[] = {kIos15, kIos16, kIos17, kIos18, kIos26};

// Prints `iOS17`.
std::ostream& operator<<(std::ostream& out, Opset opset);
// The name that a package uses: `CoreML7` for iOS17.
std::string_view package_name(Opset opset);
// Throws for a name that is not one of those.
Opset opset_from_package_name(std::string_view name);

// That of the first model files that can hold it.
int specification_version(Opset opset);

// The declared type of a value.
struct Type {
  enum class Kind : uint8_t { kTensor, kList, kState, kDictionary };

  // Of the tensor itself, a list's elements, a state's contents or a dictionary's keys.
  DType dtype = kFp32;
  // Absent where even the rank is unknown. Single sizes may be `kUnknownSize`.
  std::optional<Shape> shape;
  Kind kind = Kind::kTensor;
  int64_t list_length = kUnknownSize;

  bool is_tensor() const { return kind == Kind::kTensor; }
  bool has_static_shape() const { return shape && shape->is_static(); }
  // Whether `actual` has the declared rank and every declared size.
  bool admits(const Shape& actual) const;

  bool operator==(const Type&) const = default;
};

// Prints `fp16[1, ?, 3]`, `list<fp32[2]>` and so on, for messages.
std::ostream& operator<<(std::ostream& out, const Type& type);

}  // namespace milrun
