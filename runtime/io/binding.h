#pragma once

#include "runtime/ir/program.h"

namespace milrun {

// Gives a function the interface that its description states, with its outputs in that order, and checks it. The two
// must agree on names, and every shape that the description allows must suit the program. An empty description stands
// for plain arrays of the declared types.
void bind_and_check(Function& function, Interface described);

// Makes sure that there is a function, that none shares its name, and that the default is one of them.
void choose_default_function(Program& program, const std::string& preferred);

}  // namespace milrun
