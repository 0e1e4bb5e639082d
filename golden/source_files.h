#pragma once

#include <filesystem>
#include <string>

namespace milrun::golden {

// For a file that libtorch could not load, with libtorch's own `cause`: says what it is instead, and what to do.
std::string why_no_torchscript(const std::filesystem::path& file, const std::string& cause);

}  // namespace milrun::golden
