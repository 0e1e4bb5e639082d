#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> random_ops() { return {}; }

}  // namespace milrun
