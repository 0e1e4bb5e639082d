#pragma once

#include <vector>

#include "golden/finding.h"
#include "runtime/ir/program.h"

namespace milrun::golden {

// What a preprocessing makes of a pixel: channel c is `bias[c]` plus `weights[c]` times red, green and blue, or grey.
struct ColourMap {
  std::vector<std::vector<double>> weights;
  std::vector<double> bias;
  bool channels_last = false;

  // By least squares, from flat colours [N, 1 or 3] and the channels [N, C] that a preprocessing made of them. Refuses
  // one that is no such map.
  static ColourMap fit(const Tensor& colours, const Tensor& channels, bool channels_last);
  // The scale and bias that coremltools put in front of an image input.
  static ColourMap of_model(const Function& function, const Feature& image);

  // What the source takes, of the program's tensor for an image.
  Tensor apply(const Tensor& image, ColorSpace space) const;
};

// How a model's map stands to the source's.
enum class ColourFit : uint8_t {
  kSame,
  kApproximate,  // As near as one scale for all channels gets.
  kWrong,
};
ColourFit compare_maps(const ColourMap& model, const ColourMap& source);

// The `scale`, `bias` and `color_layout` of the nearest `ImageType` with one scale, and the map's own `scales` and
// `biases`, each with `prefix` before its name. None if the map mixes colours.
Facts image_type_facts(const ColourMap& map, const std::string& prefix);

}  // namespace milrun::golden
