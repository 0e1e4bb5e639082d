#include "runtime/io/text/attributes.h"

#include "runtime/io/json_text.h"
#include "runtime/session/inputs.h"

namespace milrun {
namespace {

constexpr std::string_view kColorSpaces[] = {"GRAYSCALE", "RGB", "BGR", "GRAYSCALE_FLOAT16"};

class AttributeReader {
 public:
  AttributeReader(const Lexer& lexer, Interface& interface) : lexer_(lexer), interface_(interface) {}

  void read_shapes(const Literal& value) {
    for_each_pair(value, [&](const std::string& key, const Literal& entries) {
      if (key == "DefaultShapes") {
        for_each_feature(entries, [&](Feature& feature, const Literal& sizes) { feature.shape = shape(sizes); });
      } else if (key == "RangeDims") {
        for_each_feature(entries, [&](Feature& feature, const Literal& axes) { read_ranges(axes, feature); });
      } else if (key == "EnumeratedShapes") {
        for_each_pair(entries, [&](const std::string&, const Literal& choice) {
          for_each_feature(choice, [&](Feature& feature, const Literal& sizes) {
            feature.enumerated_shapes.push_back(shape(sizes));
          });
        });
      }
    });
  }

  void read_images(const Literal& value) {
    for_each_feature(value, [&](Feature& feature, const Literal& space) {
      const auto* found = std::ranges::find(kColorSpaces, lexer_.string_value(space.token));
      if (found == std::end(kColorSpaces)) throw lexer_.unexpected(space.token, join(kColorSpaces, " or "));
      feature.kind = Feature::Kind::kImage;
      feature.color_space = static_cast<ColorSpace>(found - std::begin(kColorSpaces));
    });
  }

  void read_optional_inputs(const Literal& value) {
    for_each_feature(value, [&](Feature& feature, const Literal& fill) {
      feature.default_value = number_value(lexer_, fill.token);
    });
  }

 private:
  using PairVisitor = std::function<void(const std::string&, const Literal&)>;

  void for_each_pair(const Literal& pairs, const PairVisitor& visit) const {
    for (const Literal& pair : pairs.items) {
      if (pair.items.size() != 2) throw lexer_.unexpected(pair.token, "a pair of a name and a value");
      lexer_.at(pair.token, [&] { visit(lexer_.string_value(pair.items[0].token), pair.items[1]); });
    }
  }

  void for_each_feature(const Literal& pairs, const std::function<void(Feature&, const Literal&)>& visit) {
    for_each_pair(pairs, [&](const std::string& name, const Literal& value) {
      for (auto* features : {&interface_.inputs, &interface_.states, &interface_.outputs}) {
        const auto found = std::ranges::find(*features, name, &Feature::name);
        if (found != features->end()) return visit(*found, value);
      }
      throw Error("the function has no input or output '", name, "'");
    });
  }

  Shape shape(const Literal& sizes) const {
    Shape shape;
    for (const Literal& item : sizes.items) {
      const double size = number_value(lexer_, item.token);
      if (round_to(size, kInt64) != size) throw lexer_.unexpected(item.token, "a size");
      shape.push_back(static_cast<int64_t>(size));
    }
    return shape;
  }

  void read_ranges(const Literal& axes, Feature& feature) const {
    for (const Literal& axis : axes.items) {
      const Shape bounds = shape(axis);
      if (bounds.rank() != 2) throw lexer_.unexpected(axis.token, "[lowest, highest]");
      feature.size_ranges.push_back({bounds[0], std::max(bounds[1], kUnknownSize)});
    }
  }

  const Lexer& lexer_;
  Interface& interface_;
};

std::string pair_text(std::string_view name, std::string_view value) { return str('{', quote(name), ", ", value, '}'); }
std::string braced(const std::vector<std::string>& pairs) { return str('{', join(pairs), '}'); }

std::string ranges_text(const Feature& feature) {
  std::vector<std::string> axes;
  for (const SizeRange range : feature.size_ranges) axes.push_back(str('[', range.lowest, ", ", range.highest, ']'));
  return str('[', join(axes), ']');
}

// Empty if no input is flexible.
std::string flexible_shapes_text(const Function& function) {
  std::vector<std::string> defaults;
  std::vector<std::string> ranges;
  std::vector<std::vector<std::string>> choices;
  for (const Feature& input : function.interface.inputs) {
    if (input.shape && !input_value(function, input.name).type.has_static_shape()) {
      defaults.push_back(pair_text(input.name, str(*input.shape)));
    }
    if (!input.size_ranges.empty()) ranges.push_back(pair_text(input.name, ranges_text(input)));
    choices.resize(std::max(choices.size(), input.enumerated_shapes.size()));
    for (size_t i = 0; i < input.enumerated_shapes.size(); ++i) {
      choices[i].push_back(pair_text(input.name, str(input.enumerated_shapes[i])));
    }
  }
  std::vector<std::string> enumerated;
  for (const auto& choice : choices) enumerated.push_back(pair_text(str(enumerated.size()), braced(choice)));

  std::vector<std::string> types;
  std::vector<std::string> values;
  const auto add = [&](std::string_view key, std::string_view type, const std::vector<std::string>& pairs) {
    if (pairs.empty()) return;
    types.push_back(str("tuple<string, dict<string, ", type, ">>"));
    values.push_back(str('(', quote(key), ", ", braced(pairs), ')'));
  };
  add("DefaultShapes", "tensor<int32, [?]>", defaults);
  add("RangeDims", "list<tensor<int32, [2]>, ?>", ranges);
  add("EnumeratedShapes", "dict<string, tensor<int32, [?]>>", enumerated);
  return values.empty() ? "" : str("FlexibleShapeInformation = tuple<", join(types), ">((", join(values), "))");
}

}  // namespace

void apply_attribute(const Lexer& lexer, const std::string& name, const Literal& value, Interface& interface) {
  AttributeReader reader(lexer, interface);
  if (name == "FlexibleShapeInformation") reader.read_shapes(value);
  if (name == "Images") reader.read_images(value);
  if (name == "OptionalInputs") reader.read_optional_inputs(value);
}

std::string attributes_text(const Function& function) {
  std::vector<std::string> images;
  std::vector<std::string> fills;
  for (const auto* features : {&function.interface.inputs, &function.interface.outputs}) {
    for (const Feature& feature : *features) {
      const std::string_view space = kColorSpaces[static_cast<int>(feature.color_space)];
      if (feature.kind == Feature::Kind::kImage) images.push_back(pair_text(feature.name, quote(space)));
      if (feature.default_value) fills.push_back(pair_text(feature.name, number_text(*feature.default_value, kFp64)));
    }
  }
  std::vector<std::string> attributes = {flexible_shapes_text(function)};
  if (!images.empty()) attributes.push_back(str("Images = dict<string, string>(", braced(images), ')'));
  if (!fills.empty()) attributes.push_back(str("OptionalInputs = dict<string, fp64>(", braced(fills), ')'));
  std::erase(attributes, "");
  return attributes.empty() ? "" : str(" [", join(attributes), ']');
}

}  // namespace milrun
