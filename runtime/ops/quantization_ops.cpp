#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> quantization_ops() { return {}; }

}  // namespace milrun
