#pragma once

#include "runtime/io/wire/messages.h"
#include "runtime/ir/program.h"

namespace milrun {

// Refuses one whose four arrays are not in its description.
Declaration::Suppression decode_suppression(const wire::Suppression& settings, const Interface& described);

// A nonMaximumSuppression model, written in MIL ops so that it runs, prints and joins a pipeline like any program. Each
// threshold that it names an input for is an optional scalar.
Program suppression_program(const wire::Suppression& settings, const Interface& described);

}  // namespace milrun
