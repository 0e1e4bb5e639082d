#pragma once

#include <string>
#include <string_view>

#include "base/random.h"
#include "runtime/ir/program.h"

// Each makes one seeded change that keeps most of the structure, so that the result gets past the first checks.
// `donor` is another example, from which parts may be taken.
namespace milrun::testing {

// Flips a bit, writes an extreme integer over an aligned one, or cuts, repeats or drops a part.
std::string mutate_bytes(std::string bytes, Random& random);
// Changes, drops, repeats or replaces one field of a protobuf message at any depth. Lengths stay right.
std::string mutate_message(std::string_view message, std::string_view donor, Random& random);
// The same for one token or one line.
std::string mutate_text(std::string text, std::string_view donor, Random& random);
// Changes a constant, an input's shape, an argument, an op or the opset.
void mutate_function(Function& function, Random& random);

// Mostly small, and sometimes at the edge of a type.
double awkward_number(Random& random);

}  // namespace milrun::testing
