#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace milrun {

enum class ColorSpace : uint8_t { kGrayscale, kRgb, kBgr, kGrayscaleFp16 };

inline std::string_view name_of(ColorSpace color_space) {
  constexpr std::string_view kNames[] = {"grayscale", "RGB", "BGR", "fp16 grayscale"};
  return kNames[static_cast<int>(color_space)];
}

struct SizeRange {
  int64_t lowest = 0;
  int64_t highest = kUnknownSize;  // Included. `kUnknownSize` for no limit.
};

// One input, output or state, as the model's description presents it to an app.
struct Feature {
  enum class Kind : uint8_t { kArray, kImage, kScalar, kDictionary };

  std::string name;
  Kind kind = Kind::kArray;
  DType dtype = kFp32;
  // The default shape. An image's shapes are those of its tensor, [1, C, H, W]. Absent if the description gives none.
  std::optional<Shape> shape;
  // At most one of these two is filled in.
  std::vector<Shape> enumerated_shapes;
  std::vector<SizeRange> size_ranges;
  ColorSpace color_space = ColorSpace::kRgb;
  // For an optional input: what fills the default shape when it is left out.
  std::optional<double> default_value;
  // Where the description is at fault, `shape` is corrected, and these say what it gave: no shape at all for an array,
  // or a default that the program does not take.
  bool lacks_shape = false;
  std::optional<Shape> stray_default;

  bool is_flexible() const { return !enumerated_shapes.empty() || !size_ranges.empty(); }
  // Of one with ranges.
  Shape lowest_shape() const {
    Shape lowest;
    for (const SizeRange range : size_ranges) lowest.push_back(range.lowest);
    return lowest;
  }
};

struct Interface {
  std::vector<Feature> inputs;
  std::vector<Feature> outputs;
  std::vector<Feature> states;
};

}  // namespace milrun
