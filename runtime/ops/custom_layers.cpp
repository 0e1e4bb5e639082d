#include "runtime/ops/custom_layers.h"

#include <map>
#include <mutex>

namespace milrun {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, CustomLayer, std::less<>> layers;
};

// Never destroyed: a layer may hold an object of an interpreter that has shut down by then.
Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

}  // namespace

void register_custom_layer(std::string class_name, CustomLayer layer) {
  const std::scoped_lock lock(registry().mutex);
  registry().layers[std::move(class_name)].swap(layer);
}

CustomLayer find_custom_layer(std::string_view class_name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().layers.find(class_name);
  return found == registry().layers.end() ? CustomLayer() : found->second;
}

}  // namespace milrun
