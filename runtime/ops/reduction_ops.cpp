#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> reduction_ops() { return {}; }

}  // namespace milrun
