#include "runtime/io/binding.h"

#include <set>
#include <utility>

#include "runtime/io/files.h"
#include "runtime/ops/builder.h"
#include "runtime/ops/check.h"
#include "runtime/session/inputs.h"

namespace milrun {
namespace {

void order_outputs(Function& function) {
  const std::vector<ValueId> given = std::exchange(function.body.outputs, {});
  for (const Feature& feature : function.interface.outputs) {
    const auto found = std::ranges::find_if(given, [&](ValueId id) { return function[id].name == feature.name; });
    require(found != given.end(), "the description lists the output '", feature.name, "', which function ",
            function.name, " does not give");
    function.body.outputs.push_back(*found);
  }
}

void require_sound_shapes(const Feature& feature) {
  const auto require_rank = [&](int64_t rank) {
    require(feature.kind != Feature::Kind::kImage || rank == 4, "an image must be [1, C, H, W]");
  };
  const auto require_sound = [&](const Shape& shape) {
    shape.checked_count();
    require_rank(shape.rank());
  };
  if (feature.shape) require_sound(*feature.shape);
  std::ranges::for_each(feature.enumerated_shapes, require_sound);
  if (!feature.size_ranges.empty()) require_rank(std::ssize(feature.size_ranges));
  for (const SizeRange range : feature.size_ranges) {
    require(range.lowest >= 0 && (range.highest == kUnknownSize || range.highest >= range.lowest), "the range ",
            range.lowest, "..", range.highest, " holds no size");
  }
}

void fit_input(Feature& feature, const Type& declared) {
  require(declared.dtype != kString, "an input cannot be text");
  require(feature.kind != Feature::Kind::kDictionary, "an input cannot be a dictionary");
  feature.lacks_shape = !feature.is_flexible() && feature.shape.value_or(Shape()).rank() == 0;
  if (feature.is_flexible() && feature.shape && !declared.admits(*feature.shape) && !declared.has_static_shape()) {
    feature.stray_default = std::exchange(feature.shape, std::nullopt);
    if (!feature.size_ranges.empty()) feature.shape = feature.lowest_shape();
  }
  if (!feature.shape && !feature.enumerated_shapes.empty()) feature.shape = feature.enumerated_shapes.front();
  // The interface has no scalars, and calls one [1].
  const bool is_scalar = declared.shape == Shape() && feature.shape == Shape{1};
  if (declared.has_static_shape() && (!feature.shape || is_scalar)) feature.shape = declared.shape;
  if (is_scalar) {
    feature.size_ranges.clear();
    feature.enumerated_shapes.clear();
  }
  if (feature.shape && !declared.admits(*feature.shape)) {
    throw Error("it has shape ", *feature.shape, ", but the program takes ", declared);
  }
  const std::optional<Shape>& shape = feature.shape ? feature.shape : declared.shape;
  require(feature.size_ranges.empty() || !shape || std::ssize(feature.size_ranges) == shape->rank(), "it has ",
          feature.size_ranges.size(), " ranges, but the program takes ", declared);
}

}  // namespace

void bind_and_check(Function& function, Interface described) {
  require(!function.body.outputs.empty(), "function ", function.name, " has no outputs");
  const bool is_described = !described.inputs.empty() || !described.outputs.empty();
  function.interface = is_described ? std::move(described) : plain_interface(function);
  order_outputs(function);
  check(function);
  for (auto* features : {&function.interface.inputs, &function.interface.states, &function.interface.outputs}) {
    for (Feature& feature : *features) {
      within("the description of '" + feature.name + "'", [&] {
        if (features != &function.interface.outputs) fit_input(feature, input_value(function, feature.name).type);
        require_sound_shapes(feature);
      });
    }
  }
}

void choose_default_function(Program& program, const std::string& preferred) {
  require(!program.functions.empty(), "the program has no function");
  std::set<std::string> names;
  for (const Function& function : program.functions) {
    require(names.insert(function.name).second, "function ", function.name, " is defined twice");
  }
  program.default_function = names.contains("main") ? "main" : program.functions.front().name;
  if (!preferred.empty()) program.default_function = program.function(preferred).name;
}

}  // namespace milrun
