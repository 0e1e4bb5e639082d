#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> convolution_ops() { return {}; }

}  // namespace milrun
