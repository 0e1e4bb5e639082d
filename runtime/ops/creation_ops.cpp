#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> creation_ops() { return {}; }

}  // namespace milrun
