#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace milrun {

std::string read_file(const std::filesystem::path& path);

// Outputs are whole or absent: on any failure, whatever was at `path` stays.
void write_file(const std::filesystem::path& path, std::string_view contents);
// `fill` gets an empty folder, which then takes the place of `path`.
void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill);

}  // namespace milrun
