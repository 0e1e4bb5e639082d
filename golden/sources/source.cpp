#include "golden/sources/source.h"

#include "base/error.h"

namespace milrun::golden {

Steps ExpectedOutputs::run(const Steps& inputs) {
  require(inputs.size() <= outputs_.size(), "there are inputs for ", inputs.size(), " steps, but expected outputs for ",
          outputs_.size());
  return {outputs_.begin(), outputs_.begin() + std::ssize(inputs)};
}

}  // namespace milrun::golden
