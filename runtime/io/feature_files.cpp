#include "runtime/io/feature_files.h"

#include "runtime/io/arrays.h"
#include "runtime/io/files.h"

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

NamedDatum read_input(const Function&, const std::string& name, const std::filesystem::path& path) {
  return {name, read_npy(path)};
}

void write_image_output(const Function&, const NamedDatum& output, const std::filesystem::path&) {
  throw Error("'", output.name, "' cannot be written as an image");
}

}  // namespace milrun
