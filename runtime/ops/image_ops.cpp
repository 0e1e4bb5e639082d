#include "runtime/ops/registry.h"

namespace milrun {

std::vector<OpDef> image_ops() { return {}; }

}  // namespace milrun
