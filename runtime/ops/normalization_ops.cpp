#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> normalization_ops() { return {}; }

}  // namespace milrun
