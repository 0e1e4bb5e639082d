#include "runtime/ops/registry.h"

#include <unordered_map>

namespace milrun {

const std::vector<OpFamily>& op_families() {
  static const std::vector<OpFamily> kFamilies{
      {"Unary", unary_ops()},
      {"Binary", binary_ops()},
      {"Activations", activation_ops()},
      {"Reductions", reduction_ops()},
      {"Products", product_ops()},
      {"Convolutions", convolution_ops()},
      {"Pooling", pooling_ops()},
      {"Normalization", normalization_ops()},
      {"Recurrent", recurrent_ops()},
      {"Images", image_ops()},
      {"Indexing", indexing_ops()},
      {"Creation", creation_ops()},
      {"Joining and splitting", joining_ops()},
      {"Ordering and selection", ordering_ops()},
      {"Slicing", slicing_ops()},
      {"Layout", layout_ops()},
      {"Quantization", quantization_ops()},
      {"Compressed weights", weight_ops()},
      {"Random", random_ops()},
      {"Control and state", control_ops()},
      {"Lists", list_ops()},
  };
  return kFamilies;
}

const OpDef* find_op(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, const OpDef*> by_name;
    for (const OpFamily& family : op_families()) {
      for (const OpDef& def : family.ops) by_name.emplace(def.name, &def);
    }
    return by_name;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace milrun
