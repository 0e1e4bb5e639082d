#include "runtime/exec/inputs.h"

#include <cmath>

#include "base/error.h"

namespace milrun {
namespace {

std::string input_names(const Function& function) {
  std::vector<std::string> names;
  for (const Feature& feature : function.interface.inputs) names.push_back(feature.name);
  return join(names);
}

bool is_allowed(const Feature& feature, const Type& declared, const Shape& shape) {
  if (!declared.admits(shape)) return false;
  if (!feature.enumerated_shapes.empty()) return std::ranges::count(feature.enumerated_shapes, shape) > 0;
  return feature.size_ranges.empty() ||
         std::ranges::equal(feature.size_ranges, shape, [](SizeRange range, int64_t size) {
           return size >= range.lowest && (range.highest == kUnknownSize || size <= range.highest);
         });
}

void require_values_fit(const std::string& name, const Tensor& given, DType dtype) {
  if (given.dtype() == dtype || !is_integer(dtype)) return;
  for (int64_t i = 0, count = given.count(); i < count; ++i) {
    const double value = given.at(i);
    if (round_to(value, dtype) == value) continue;
    throw Error("input '", name, "' holds ", value, " at ", unravel(i, given.shape()), ", which is not a value of ",
                dtype);
  }
}

Tensor accept_input(const Function& function, const Feature& feature, const NamedDatum* given) {
  const Type& declared = input_value(function, feature.name).type;
  if (given == nullptr) {
    if (feature.default_value && feature.shape)
      return Tensor::full(declared.dtype, *feature.shape, *feature.default_value);
    throw Error("input '", feature.name, "' is missing; the model takes: ", input_names(function));
  }
  Tensor tensor = given->tensor();
  require(tensor.dtype() != kString, "input '", feature.name, "' holds text, but the model wants ", declared);
  // The interface has no scalars: [1] and rank 0 stand for each other.
  if (tensor.count() == 1 && tensor.rank() <= 1 && declared.shape && declared.shape->rank() <= 1) {
    tensor = tensor.reshaped(Shape::filled(declared.shape->rank(), 1));
  }
  if (tensor.rank() > 0 ? !is_allowed(feature, declared, tensor.shape()) : !declared.admits({})) {
    throw Error("input '", feature.name, "' has shape ", tensor.shape(), ", but the model wants ",
                allowed_shapes(feature, declared));
  }
  require_values_fit(feature.name, tensor, declared.dtype);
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

Features accept_inputs(const Function& function, const Features& given) {
  const std::vector<Feature>& features = function.interface.inputs;
  for (const NamedDatum& entry : given) {
    if (std::ranges::count(features, entry.name, &Feature::name) > 0) continue;
    throw Error("the model has no input '", entry.name, "'; it takes: ", input_names(function));
  }
  Features accepted;
  for (const Feature& feature : features) {
    accepted.push_back({feature.name, accept_input(function, feature, find_feature(given, feature.name))});
  }
  require_paired_shapes(function, accepted);
  return accepted;
}

const Value& input_value(const Function& function, std::string_view name) {
  for (const ValueId id : function.body.inputs) {
    if (function[id].name == name) return function[id];
  }
  throw Error("function ", function.name, " has no input '", name, "'");
}

std::string allowed_shapes(const Feature& feature, const Type& declared) {
  if (!feature.enumerated_shapes.empty()) return join(feature.enumerated_shapes, " or ");
  if (feature.size_ranges.empty()) return declared.shape ? str(*declared.shape) : "any shape";
  std::vector<std::string> axes;
  for (const SizeRange range : feature.size_ranges) {
    const std::string highest = range.highest == kUnknownSize ? "" : str(range.highest);
    axes.push_back(range.lowest == range.highest ? highest : str(range.lowest, "..", highest));
  }
  return str("[", join(axes), "]");
}

}  // namespace milrun
