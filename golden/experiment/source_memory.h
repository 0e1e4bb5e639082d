#pragma once

#include <functional>
#include <unordered_map>

#include "golden/sources/source.h"

namespace milrun::golden {

// What one source gave for each sample, for a search that judges many models on the same samples.
class SourceMemory {
 public:
  // What `run` gave for these inputs before, or gives now. It keeps up to `most_bytes`.
  Steps outputs_for(const Steps& inputs, size_t most_bytes, const std::function<Steps()>& run);

 private:
  std::unordered_map<std::string, Steps> outputs_;  // By the inputs' dtypes, shapes and bytes.
  size_t size_bytes_ = 0;
};

}  // namespace milrun::golden
