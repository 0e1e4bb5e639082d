#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> ordering_ops() { return {}; }

}  // namespace milrun
