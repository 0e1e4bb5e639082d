#pragma once

#include <filesystem>
#include <string>

#include "golden/sources/source.h"

// What the two TorchScript sources, on libtorch and on Python's torch, must do alike.
namespace milrun::golden {

// For a file that could not be loaded, with torch's own `cause`: says what it is instead, and what to do.
std::string why_no_torchscript(const std::filesystem::path& file, const std::string& cause);

// The line of one of torch's messages that gives the cause: the last of a TorchScript traceback, the first of any
// other.
std::string cause_in(const std::string& message);

// torch reports a lack of memory as an ordinary error, and TorchScript keeps only its words.
bool tells_of_no_memory(std::string_view message);

// Where a traced op was called. `stack` is what tracing recorded: lines of the form `path(line): function`, innermost
// first. The user's own code comes before torch's.
void find_traced_origin(const std::string& stack, SourceOp& op);

}  // namespace milrun::golden
