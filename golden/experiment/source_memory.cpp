#include "golden/experiment/source_memory.h"

#include "base/error.h"

namespace milrun::golden {

Steps SourceMemory::outputs_for(const Steps& inputs, size_t most_bytes, const std::function<Steps()>& run) {
  std::string key;
  for (const Features& step : inputs) {
    for (const NamedDatum& input : step) {
      const Tensor& tensor = input.tensor();
      key += str(tensor.dtype(), tensor.shape());
      key.append(static_cast<const char*>(tensor.data()), tensor.size_bytes());
    }
  }
  if (const auto known = outputs_.find(key); known != outputs_.end()) return known->second;
  Steps outputs = run();
  size_bytes_ += key.size();
  for (const Features& step : outputs) {
    for (const NamedDatum& output : step) {
      if (const auto* tensor = std::get_if<Tensor>(&output.datum)) size_bytes_ += tensor->size_bytes();
    }
  }
  if (size_bytes_ <= most_bytes) outputs_.emplace(std::move(key), outputs);
  return outputs;
}

}  // namespace milrun::golden
