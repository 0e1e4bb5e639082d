#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> pooling_ops() { return {}; }

}  // namespace milrun
