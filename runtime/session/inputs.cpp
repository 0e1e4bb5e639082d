#include "runtime/session/inputs.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "runtime/session/pixels.h"

namespace milrun {
namespace {

std::string input_names(const Function& function) {
  std::vector<std::string> names;
  for (const Feature& feature : function.interface.inputs) names.push_back(feature.name);
  return join(names);
}

bool is_described(const Feature& feature, const Shape& shape) {
  if (!feature.enumerated_shapes.empty()) return std::ranges::count(feature.enumerated_shapes, shape) > 0;
  if (feature.size_ranges.empty()) return !feature.shape || shape == *feature.shape;
  return std::ranges::equal(feature.size_ranges, shape, [](SizeRange range, int64_t size) {
    return size >= range.lowest && (range.highest == kUnknownSize || size <= range.highest);
  });
}

// coremltools' `flexible_shape_utils` edit the description, and leave the program as it was converted.
void require_program_keeps_promise(const Feature& feature, const Type& declared, const Shape& shape) {
  if (!feature.is_flexible() || !is_described(feature, shape) || declared.admits(shape)) return;
  throw Error("input '", feature.name, "' has shape ", shape, ", which the model's description allows, but its ",
              "program was converted for ", declared,
              " only. Editing the description, as set_multiarray_ndshape_range ",
              "does, leaves the program static; convert again with ct.RangeDim or ct.EnumeratedShapes");
}

std::string range_text(SizeRange range) {
  const std::string highest = range.highest == kUnknownSize ? "" : str(range.highest);
  return range.lowest == range.highest ? highest : str(range.lowest, "..", highest);
}

// Width first, as image tools say it.
std::string allowed_image_sizes(const Feature& feature, const Type& declared) {
  const auto size_of = [](const Shape& shape) {
    return shape.rank() == 4 ? str(shape[3], " x ", shape[2]) : str(shape);
  };
  if (feature.size_ranges.size() == 4) {
    return str(range_text(feature.size_ranges[3]), " x ", range_text(feature.size_ranges[2]));
  }
  std::vector<std::string> sizes;
  for (const Shape& shape : feature.enumerated_shapes) sizes.push_back(size_of(shape));
  return sizes.empty() ? size_of(feature.shape.value_or(declared.shape.value_or(Shape()))) : join(sizes, " or ");
}

// A float may round, but not overflow. An integer or a bool must be exact.
bool fits(double value, DType dtype) {
  if (is_float(dtype))
    return std::abs(value) <= highest_value(dtype) || std::isinf(round_to(value, dtype)) == std::isinf(value);
  return round_to(value, dtype) == value;
}

// Most inputs are fp32, so they get a loop that the compiler can vectorize.
bool is_surely_in_range(const Tensor& given, DType dtype) {
  if (given.dtype() != kFp32 || !is_float(dtype)) return false;
  int beyond = 0;
  const auto highest = static_cast<float>(highest_value(std::min(dtype, kFp32)));
  for (const float value : given.values<float>()) beyond |= static_cast<int>(std::abs(value) > highest);
  return beyond == 0;
}

void require_values_fit(const std::string& name, const Tensor& given, DType dtype) {
  if (given.dtype() == dtype || is_surely_in_range(given, dtype)) return;
  for (int64_t i = 0, count = given.count(); i < count; ++i) {
    if (fits(given.at(i), dtype)) continue;
    std::ostringstream value;
    value.precision(given.dtype() == kFp32 ? 8 : 16);
    value << given.at(i);
    throw Error("input '", name, "' holds ", value.str(), " at ", unravel(i, given.shape()), ", which does not fit ",
                dtype);
  }
}

Tensor unrounded(const Tensor& given) {
  if (given.dtype() != kFp64) return given.dtype() == kFp16 ? given : given.as(kFp32);
  std::vector<double> values = given.to_vector();
  for (double& value : values)
    value = std::isinf(value) ? value : std::clamp(value, lowest_value(kFp32), highest_value(kFp32));
  return Tensor::of(kFp32, given.shape(), values);
}

Tensor image_tensor(const Function& function, const Feature& feature, const Tensor& pixels) {
  if (!are_pixels(pixels)) return pixels;
  require_image_size(function, feature, pixels.shape()[0], pixels.shape()[1]);
  return tensor_from_pixels(pixels, feature.color_space);
}

Tensor accept_input(const Function& function, const Feature& feature, const NamedDatum* given, Rounding rounding) {
  const Type& declared = input_value(function, feature.name).type;
  if (given == nullptr) {
    if (feature.default_value && feature.shape)
      return Tensor::full(declared.dtype, *feature.shape, *feature.default_value);
    throw Error("input '", feature.name, "' is missing; the model takes: ", input_names(function));
  }
  Tensor tensor = given->tensor();
  require(tensor.dtype() != kString, "input '", feature.name, "' holds text, but the model wants ", declared);
  if (feature.kind == Feature::Kind::kImage) tensor = image_tensor(function, feature, tensor);
  // The interface has no scalars: [1] and rank 0 stand for each other.
  if (tensor.count() == 1 && tensor.rank() <= 1 && declared.shape && declared.shape->rank() <= 1) {
    tensor = tensor.reshaped(Shape::filled(declared.shape->rank(), 1));
  }
  if (tensor.rank() > 0 ? !allows_shape(feature, declared, tensor.shape()) : !declared.admits({})) {
    require_program_keeps_promise(feature, declared, tensor.shape());
    throw Error("input '", feature.name, "' has shape ", tensor.shape(), ", but the model wants ",
                allowed_shapes(feature, declared));
  }
  if (rounding == Rounding::kLeftToTheRun && declared.dtype == kFp16) return unrounded(tensor);
  require_values_fit(feature.name, tensor, declared.dtype);
  // A run holds integers as int32.
  if (is_integer(declared.dtype) && bit_width(declared.dtype) >= 32) require_values_fit(feature.name, tensor, kInt32);
  return tensor.as(declared.dtype);
}

// From iOS18 several inputs may have enumerated shapes, and their lists pair up by position.
void require_paired_shapes(const Function& function, const Features& accepted) {
  std::vector<size_t> enumerated;
  size_t choices = SIZE_MAX;
  for (size_t i = 0; i < accepted.size(); ++i) {
    const size_t count = function.interface.inputs[i].enumerated_shapes.size();
    if (count <= 1) continue;
    enumerated.push_back(i);
    choices = std::min(choices, count);
  }
  if (enumerated.size() < 2) return;
  for (size_t choice = 0; choice < choices; ++choice) {
    const auto matches = [&](size_t i) {
      return function.interface.inputs[i].enumerated_shapes[choice] == accepted[i].tensor().shape();
    };
    if (std::ranges::all_of(enumerated, matches)) return;
  }
  std::vector<std::string> shapes;
  for (const size_t i : enumerated) shapes.push_back(str("'", accepted[i].name, "' ", accepted[i].tensor().shape()));
  throw Error("the shapes of ", join(shapes), " are not at the same position in their lists of enumerated shapes");
}

}  // namespace

bool allows_shape(const Feature& feature, const Type& declared, const Shape& shape) {
  return declared.admits(shape) && is_described(feature, shape);
}

Features accept_inputs(const Function& function, const Features& given, Rounding rounding) {
  const std::vector<Feature>& features = function.interface.inputs;
  for (const NamedDatum& entry : given) input_feature(function, entry.name);
  Features accepted;
  for (const Feature& feature : features) {
    accepted.push_back({feature.name, accept_input(function, feature, find_feature(given, feature.name), rounding)});
  }
  require_paired_shapes(function, accepted);
  return accepted;
}

const Feature& input_feature(const Function& function, std::string_view name) {
  const auto found = std::ranges::find(function.interface.inputs, name, &Feature::name);
  if (found != function.interface.inputs.end()) return *found;
  throw Error("the model has no input '", name, "'; it takes: ", input_names(function));
}

bool ends_fit_together(const Function& function) {
  std::set<std::set<std::tuple<int64_t, int64_t, int64_t>>> by_input;
  for (const Feature& input : function.interface.inputs) {
    std::set<std::tuple<int64_t, int64_t, int64_t>> ranges;
    for (int axis = 0; input.shape && axis < std::min<int64_t>(input.shape->rank(), std::ssize(input.size_ranges));
         ++axis) {
      const auto [lowest, highest] = input.size_ranges[axis];
      if (lowest != highest) ranges.emplace(lowest, highest, (*input.shape)[axis]);
    }
    if (!ranges.empty()) by_input.insert(ranges);
  }
  return by_input.size() <= 1;
}

bool allows_image_size(const Function& function, const Feature& feature, int64_t height, int64_t width) {
  return allows_shape(feature, input_value(function, feature.name).type,
                      {1, channel_count(feature.color_space), height, width});
}

void require_image_size(const Function& function, const Feature& feature, int64_t height, int64_t width) {
  if (allows_image_size(function, feature, height, width)) return;
  const Type& declared = input_value(function, feature.name).type;
  require_program_keeps_promise(feature, declared, {1, channel_count(feature.color_space), height, width});
  throw Error("input '", feature.name, "' is an image of ", width, " x ", height, " pixels, but the model wants ",
              allowed_image_sizes(feature, declared), " (width x height); resize it first");
}

const Value& input_value(const Function& function, std::string_view name) {
  for (const ValueId id : function.body.inputs) {
    if (function[id].name == name) return function[id];
  }
  throw Error("function ", function.name, " has no input '", name, "'");
}

std::string allowed_shapes(const Feature& feature, const Type& declared) {
  if (!feature.enumerated_shapes.empty()) return join(feature.enumerated_shapes, " or ");
  const std::optional<Shape>& fixed = feature.shape ? feature.shape : declared.shape;
  if (feature.size_ranges.empty()) return fixed ? str(*fixed) : "any shape";
  std::vector<std::string> axes;
  for (const SizeRange range : feature.size_ranges) axes.push_back(range_text(range));
  return str("[", join(axes), "]");
}

}  // namespace milrun
