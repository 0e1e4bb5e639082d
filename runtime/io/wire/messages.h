#pragma once

#include <string>
#include <string_view>

#include "runtime/io/coreml.pb.h"

namespace milrun {

// False for bytes that are no such message. Refuses one that is nested beyond `limits().nesting`.
bool parse_message(std::string_view contents, google::protobuf::MessageLite& message);

// For the fields of a model that holds no program: says what it is instead, and what to do.
std::string why_no_program(std::string_view fields);

// The advice for a model in Core ML's older format.
inline constexpr std::string_view kHowToReconvert =
    "convert its source again with ct.convert(..., convert_to=\"mlprogram\")";

}  // namespace milrun
