#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> activation_ops() { return {}; }

}  // namespace milrun
