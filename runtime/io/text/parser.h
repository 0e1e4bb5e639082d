#pragma once

#include <functional>
#include <string_view>

#include "runtime/io/weights.h"
#include "runtime/ir/program.h"

namespace milrun {

// What a compiled model says beside its text.
struct Descriptions {
  std::function<Interface(std::string_view function)> interface_of = [](std::string_view) { return Interface(); };
  std::string default_function;
};

// Whether a file of any name starts as a MIL text does.
bool starts_like_program(std::string_view contents);

// The checked program of a MIL text. A function with no description gets the one that the text implies.
Program read_mil_text(std::string_view text, WeightFiles& weights, const Descriptions& descriptions = {});

}  // namespace milrun
