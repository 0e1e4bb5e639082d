#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> slicing_ops() { return {}; }

}  // namespace milrun
