#include "runtime/io/feature_files.h"

#include "runtime/io/arrays.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/files.h"
#include "runtime/io/images.h"
#include "runtime/io/npy.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun {

Features read_inputs(const Function& function, const std::filesystem::path& path, OtherArrays others) {
  const std::vector<Feature>& inputs = function.interface.inputs;
  // Empty for an entry that is no input.
  const auto input_for = [&](const std::string& name) -> std::string {
    if (std::ranges::count(inputs, name, &Feature::name) > 0) return name;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (name == str("arr_", i)) return inputs[i].name;
    }
    return {};
  };
  Features features = read_from_npz(
      path, [&](const std::string& name) { return others == OtherArrays::kKept || !input_for(name).empty(); });
  for (NamedDatum& feature : features) {
    const std::string input = input_for(feature.name);
    if (input.empty() || input == feature.name) continue;
    require(find_feature(features, input) == nullptr, path.string(), " gives input '", input,
            "' twice: by name and as ", feature.name);
    feature.name = input;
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
