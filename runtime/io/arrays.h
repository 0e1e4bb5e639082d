#pragma once

#include <filesystem>
#include <functional>

#include "runtime/ir/tensor.h"

namespace milrun {

// numpy's files. Arrays keep their stored dtype, and an archive's entries their order.
Features read_npz(const std::filesystem::path& path);
// Only the entries whose names are `wanted`.
Features read_from_npz(const std::filesystem::path& path, const std::function<bool(const std::string&)>& wanted);

// Whole or not at all. A dictionary becomes `NAME.keys` and `NAME.values`, and a list `NAME.0`, `NAME.1` and so on.
void write_npz(const std::filesystem::path& path, const Features& features);

}  // namespace milrun
