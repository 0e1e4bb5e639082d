#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> indexing_ops() { return {}; }

}  // namespace milrun
