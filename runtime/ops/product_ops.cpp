#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> product_ops() { return {}; }

}  // namespace milrun
