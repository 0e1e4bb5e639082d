#pragma once

#include <string>

namespace milrun {

// Every op's declaration as a Markdown page: the text of docs/ops.md.
std::string op_table();

}  // namespace milrun
