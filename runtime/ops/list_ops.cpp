#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> list_ops() { return {}; }

}  // namespace milrun
