#pragma once

#include "runtime/ir/program.h"

namespace milrun {

// Links each operation to its definition and checks it: arguments, dtypes, and the shapes that are known before a run.
// An ill-typed program is refused with the op, the argument and both types. Only a checked function can be planned.
void check(Function& function);

// The result types that an operation's arguments imply. A shape is absent where only a run can tell. The operation's
// own results are not looked at, so this also serves whoever is building one. Not for control ops.
std::vector<Type> infer_result_types(const Function& function, const Operation& op);

}  // namespace milrun
