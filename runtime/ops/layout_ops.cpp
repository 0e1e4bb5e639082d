#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> layout_ops() { return {}; }

}  // namespace milrun
