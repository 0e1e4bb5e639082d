#include "runtime/ir/declaration.h"

#include "base/error.h"

namespace milrun {

int declared_rank(const Feature& array) {
  if (!array.enumerated_shapes.empty()) return array.enumerated_shapes.front().rank();
  return array.is_flexible() ? static_cast<int>(array.size_ranges.size()) : array.shape.value_or(Shape()).rank();
}

bool have_same_type(const Feature& a, const Feature& b) {
  if (a.kind != b.kind || a.dtype != b.dtype) return false;
  if (a.kind == Feature::Kind::kImage) return a.color_space == b.color_space && a.shape == b.shape;
  return a.is_flexible() || b.is_flexible() ? declared_rank(a) == declared_rank(b) : a.shape == b.shape;
}

std::string type_text(const Feature& feature) {
  switch (feature.kind) {
    using enum Feature::Kind;
    case kScalar:
      return str("a single ", feature.dtype);
    case kDictionary:
      return str("a dictionary with ", feature.dtype, " keys");
    case kImage:
      return str("an image ", feature.shape.value_or(Shape()), " in ", name_of(feature.color_space));
    case kArray:
      break;
  }
  if (feature.is_flexible()) return str(feature.dtype, Shape::filled(declared_rank(feature), kUnknownSize));
  return feature.shape ? str(feature.dtype, *feature.shape) : str(feature.dtype, " with no shape");
}

}  // namespace milrun
