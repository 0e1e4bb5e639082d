#include "runtime/io/wire/description.h"

#include <cstring>

#include "runtime/io/files.h"
#include "runtime/io/wire/messages.h"
#include "runtime/session/pixels.h"

namespace milrun {
namespace {

struct ArrayType {
  DType dtype;
  int code;
};
constexpr ArrayType kArrayTypes[] = {{kFp16, 65552}, {kFp32, 65568}, {kFp64, 65600}, {kInt8, 131080}, {kInt32, 131104}};

struct PixelType {
  ColorSpace color_space;
  int code;
};
constexpr PixelType kPixelTypes[] = {
    {ColorSpace::kGrayscale, 10}, {ColorSpace::kRgb, 20}, {ColorSpace::kBgr, 30}, {ColorSpace::kGrayscaleFp16, 40}};

using WireFeatures = google::protobuf::RepeatedPtrField<wire::Feature>;

Shape decode_shape(const google::protobuf::RepeatedField<int64_t>& sizes) {
  return Shape(std::span(sizes.data(), sizes.size()));
}

SizeRange decode_range(const wire::SizeRange& range) {
  return {static_cast<int64_t>(range.lowest()), range.highest() < 0 ? kUnknownSize : range.highest()};
}

void encode_range(SizeRange range, wire::SizeRange& message) {
  message.set_lowest(range.lowest);
  message.set_highest(range.highest);
}

void decode_array(const wire::ArrayFeature& array, bool is_optional, Feature& feature) {
  const auto* type = std::ranges::find(kArrayTypes, array.dtype(), &ArrayType::code);
  require(type != std::end(kArrayTypes), "array type number ", array.dtype(), " is not one that this milrun knows");
  feature.dtype = type->dtype;
  if (!array.shape().empty()) feature.shape = decode_shape(array.shape());
  for (const auto& shape : array.enumerated().shapes())
    feature.enumerated_shapes.push_back(decode_shape(shape.sizes()));
  for (const wire::SizeRange& range : array.ranges().axes()) feature.size_ranges.push_back(decode_range(range));
  // At most one of the three is set.
  if (is_optional) feature.default_value = array.double_fill() + array.float_fill() + array.int_fill();
}

void encode_array(const Feature& feature, wire::ArrayFeature& array) {
  const auto* type = std::ranges::find(kArrayTypes, feature.dtype, &ArrayType::dtype);
  if (type == std::end(kArrayTypes)) {
    type = std::ranges::find(kArrayTypes, is_integer(feature.dtype) ? kInt32 : kFp32, &ArrayType::dtype);
  }
  array.set_dtype(type->code);
  if (feature.shape) array.mutable_shape()->Add(feature.shape->begin(), feature.shape->end());
  for (const Shape& shape : feature.enumerated_shapes) {
    array.mutable_enumerated()->add_shapes()->mutable_sizes()->Add(shape.begin(), shape.end());
  }
  for (const SizeRange range : feature.size_ranges) encode_range(range, *array.mutable_ranges()->add_axes());
  if (feature.default_value) array.set_float_fill(static_cast<float>(*feature.default_value));
}

void decode_image(const wire::ImageFeature& image, Feature& feature) {
  const auto* type = std::ranges::find(kPixelTypes, image.color_space(), &PixelType::code);
  require(type != std::end(kPixelTypes), "colour space number ", image.color_space(),
          " is not one that this milrun knows");
  feature.kind = Feature::Kind::kImage;
  feature.color_space = type->color_space;
  feature.dtype = feature.color_space == ColorSpace::kGrayscaleFp16 ? kFp16 : kFp32;
  const int64_t channels = channel_count(feature.color_space);
  if (image.width() != 0 || image.height() != 0) feature.shape = Shape{1, channels, image.height(), image.width()};
  for (const wire::ImageFeature::Size& size : image.enumerated().sizes()) {
    feature.enumerated_shapes.push_back(
        {1, channels, static_cast<int64_t>(size.height()), static_cast<int64_t>(size.width())});
  }
  if (image.has_ranges()) {
    feature.size_ranges = {
        {1, 1}, {channels, channels}, decode_range(image.ranges().height()), decode_range(image.ranges().width())};
  }
}

void encode_image(const Feature& feature, wire::ImageFeature& image) {
  image.set_color_space(std::ranges::find(kPixelTypes, feature.color_space, &PixelType::color_space)->code);
  if (feature.shape) {
    image.set_height((*feature.shape)[-2]);
    image.set_width((*feature.shape)[-1]);
  }
  for (const Shape& shape : feature.enumerated_shapes) {
    wire::ImageFeature::Size& size = *image.mutable_enumerated()->add_sizes();
    size.set_height(shape[-2]);
    size.set_width(shape[-1]);
  }
  if (feature.size_ranges.empty()) return;
  encode_range(feature.size_ranges[2], *image.mutable_ranges()->mutable_height());
  encode_range(feature.size_ranges[3], *image.mutable_ranges()->mutable_width());
}

Feature decode_feature(const wire::Feature& message) {
  const wire::FeatureType& type = message.type();
  Feature feature{.name = message.name()};
  if (type.has_array() || type.has_state()) {
    decode_array(type.has_array() ? type.array() : type.state().array(), type.is_optional(), feature);
  } else if (type.has_image()) {
    decode_image(type.image(), feature);
  } else if (type.has_dictionary()) {
    feature.kind = Feature::Kind::kDictionary;
    feature.dtype = type.dictionary().has_int64_keys() ? kInt64 : kString;
  } else {
    require(type.has_int64_scalar() || type.has_double_scalar() || type.has_string_scalar(),
            "it has no type that an ML Program can take or give");
    feature.kind = Feature::Kind::kScalar;
    feature.dtype = type.has_int64_scalar() ? kInt64 : type.has_double_scalar() ? kFp64 : kString;
  }
  return feature;
}

void encode_feature(const Feature& feature, bool is_state, wire::Feature& message) {
  message.set_name(feature.name);
  wire::FeatureType& type = *message.mutable_type();
  type.set_is_optional(feature.default_value.has_value());
  if (feature.kind == Feature::Kind::kImage) {
    encode_image(feature, *type.mutable_image());
  } else if (feature.kind == Feature::Kind::kDictionary) {
    wire::FeatureType::Dictionary& dictionary = *type.mutable_dictionary();
    feature.dtype == kString ? dictionary.mutable_string_keys() : dictionary.mutable_int64_keys();
  } else if (feature.dtype == kString) {
    type.mutable_string_scalar();
  } else if (feature.kind == Feature::Kind::kScalar) {
    is_float(feature.dtype) ? type.mutable_double_scalar() : type.mutable_int64_scalar();
  } else {
    encode_array(feature, is_state ? *type.mutable_state()->mutable_array() : *type.mutable_array());
  }
}

std::vector<Feature> decode_features(const WireFeatures& messages) {
  std::vector<Feature> features;
  for (const wire::Feature& message : messages) {
    features.push_back(within("the description of '" + message.name() + "'", [&] { return decode_feature(message); }));
  }
  return features;
}

// A model's and a function's description have the same fields under other numbers.
template <class Message>
Interface decode_lists(const Message& message) {
  return {decode_features(message.inputs()), decode_features(message.outputs()), decode_features(message.states())};
}

template <class Message>
void encode_lists(const Function& function, Message& message) {
  for (const Feature& input : function.interface.inputs) encode_feature(input, false, *message.add_inputs());
  for (const Feature& state : function.interface.states) encode_feature(state, true, *message.add_states());
  for (const Feature& output : function.interface.outputs) {
    encode_feature(output, false, *message.add_outputs());
    if (output.kind == Feature::Kind::kScalar) message.set_label_output(output.name);
    if (output.kind == Feature::Kind::kDictionary) message.set_scores_output(output.name);
  }
}

}  // namespace

Interface decode_interface(const wire::Description& description, std::string_view function) {
  for (const wire::FunctionDescription& candidate : description.functions()) {
    if (candidate.name() == function) return decode_lists(candidate);
  }
  return function.empty() || function == "main" ? decode_lists(description) : Interface();
}

wire::Description decode_compiled_description(std::string_view contents) {
  // Apple does not document this file. The offset is that of every public one examined.
  constexpr size_t kLengthOffset = 75;
  uint64_t size_bytes = 0;
  if (contents.size() < kLengthOffset + sizeof(size_bytes)) return {};
  std::memcpy(&size_bytes, contents.data() + kLengthOffset, sizeof(size_bytes));
  contents.remove_prefix(kLengthOffset + sizeof(size_bytes));
  wire::Description description;
  if (size_bytes > contents.size() || !parse_message(contents.substr(0, size_bytes), description)) return {};
  return description;
}

void encode_description(const Program& program, wire::Description& message) {
  if (program.functions.size() == 1 && program.functions.front().name == "main") {
    return encode_lists(program.functions.front(), message);
  }
  message.set_default_function(program.default_function);
  for (const Function& function : program.functions) {
    wire::FunctionDescription& entry = *message.add_functions();
    entry.set_name(function.name);
    encode_lists(function, entry);
  }
}

}  // namespace milrun
