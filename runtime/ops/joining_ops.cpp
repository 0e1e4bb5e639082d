#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> joining_ops() { return {}; }

}  // namespace milrun
