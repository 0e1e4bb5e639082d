#pragma once

#include <initializer_list>
#include <string_view>

#include "runtime/ops/call.h"

// What the ops that run blocks or hold lists share. The executor trusts that a value holds the kind of datum that it
// declares, so their checks must establish that for every result and block input.
namespace milrun {

// Refuses to let a value of type `given` become one declared as `declared`: the kinds and dtypes must be the same, and
// so must the sizes of tensors, where both are known. A state is never passed on.
void require_assignable(const Type& given, const Value& declared, std::string_view given_name);

// The operation has no blocks, and declares results of these types.
void require_results(const Call& c, std::initializer_list<Type> types);

// What `identity` stands for when its argument is a list or a dictionary, of which there is no view.
const OpDef& container_identity();

}  // namespace milrun
