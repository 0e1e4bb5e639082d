#pragma once

#include <functional>
#include <string>

#include "runtime/io/text/literals.h"
#include "runtime/ir/program.h"

namespace milrun {

// A text has no description, so a function's attributes say what its types cannot. `FlexibleShapeInformation` is
// Apple's; `Images` and `OptionalInputs` are milrun's own.

// Any other attribute changes nothing.
void apply_attribute(const Lexer& lexer, const std::string& name, const Literal& value, Interface& interface);

// The list in its brackets, after a space. Empty if the types say everything.
std::string attributes_text(const Function& function);

}  // namespace milrun
