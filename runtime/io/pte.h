#pragma once

#include <functional>

#include "runtime/io/container.h"
#include "runtime/io/pipeline.h"

// The Core ML models inside an ExecuTorch program. docs/files.md says what becomes of them.
namespace milrun {

// `read` makes a program of the files of one model. A method that is one call becomes a function, with the method's
// name and its order of inputs and outputs. `stage` chooses any one call instead.
Program read_pte(const Bytes& file, const Stage& stage, const std::function<Program(const Container&)>& read);

struct PteOutline {
  std::string text;             // A line for each method: its parts, and what ExecuTorch runs itself.
  bool has_other_work = false;  // Some method has both.
  int parts = 0;
};
PteOutline outline_of_pte(const Bytes& file);

}  // namespace milrun
