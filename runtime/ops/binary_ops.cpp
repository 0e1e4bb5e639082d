#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> binary_ops() { return {}; }

}  // namespace milrun
