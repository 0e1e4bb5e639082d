#include "runtime/io/feature_files.h"

#include "runtime/io/arrays.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/files.h"
#include "runtime/io/images.h"
#include "runtime/io/npy.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun {

Features read_inputs(const Function& function, const std::filesystem::path& path) {
  Features features = read_npz(path);
  const std::vector<Feature>& inputs = function.interface.inputs;
  for (NamedDatum& feature : features) {
    if (!feature.name.starts_with("arr_") || std::ranges::count(inputs, feature.name, &Feature::name) > 0) continue;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (feature.name != str("arr_", i)) continue;
      require(find_feature(features, inputs[i].name) == nullptr, path.string(), " gives input '", inputs[i].name,
              "' twice: by name and as ", feature.name);
      feature.name = inputs[i].name;
      break;
    }
  }
  return features;
}

NamedDatum read_input(const Function& function, const std::string& name, const std::filesystem::path& path) {
  const Feature& feature = input_feature(function, name);
  const Bytes bytes = map_file(path);
  return within(path.native(), [&]() -> NamedDatum {
    if (feature.kind != Feature::Kind::kImage || kind_of(bytes.view) == FileKind::kNpy) {
      return {name, within("input '" + name + "'", [&] { return bytes.decode(decode_npy); })};
    }
    const auto check_size = [&](int64_t height, int64_t width) {
      require_image_size(function, feature, height, width);
    };
    const Tensor pixels = bytes.decode([&](std::string_view contents) { return decode_image(contents, check_size); });
    return {name, tensor_from_pixels(scaled_to_8_bits(pixels, feature.color_space), feature.color_space)};
  });
}

void write_image_output(const Function& function, const NamedDatum& output, const std::filesystem::path& path) {
  const auto feature = std::ranges::find(function.interface.outputs, output.name, &Feature::name);
  require(feature != function.interface.outputs.end() && feature->kind == Feature::Kind::kImage, "output '",
          output.name, "' is not an image");
  const ColorSpace space = has_8_bit_pixels(*feature) ? feature->color_space : ColorSpace::kGrayscale;
  write_file(path, encode_png(pixels_from_tensor(output.tensor(), space)));
}

}  // namespace milrun
