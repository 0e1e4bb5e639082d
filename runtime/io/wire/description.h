#pragma once

#include <string_view>

#include "runtime/io/coreml.pb.h"
#include "runtime/ir/program.h"

namespace milrun {

// What a model's description says of one function, or of a pipeline. Empty if it does not mention the function.
Interface decode_interface(const wire::Description& description, std::string_view function = {});

// The description in a compiled model's coremldata.bin. Empty if the file has a layout other than the known one.
wire::Description decode_compiled_description(std::string_view contents);

// The description of all of a program's functions.
void encode_description(const Program& program, wire::Description& message);

}  // namespace milrun
