#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> control_ops() { return {}; }

}  // namespace milrun
