#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> recurrent_ops() { return {}; }

}  // namespace milrun
