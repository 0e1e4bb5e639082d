#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace milrun {

// The path, under `Data/`, of the model file that a package's Manifest.json names.
std::string root_model_path(std::string_view manifest);

// A Manifest.json for these items of `Data/com.apple.CoreML/`. The first is the model file.
std::string manifest_for(const std::vector<std::string>& items);

// A string in double quotes with JSON's escapes, which MIL's text form shares, and back. Absent if malformed.
std::string quote(std::string_view text);
std::optional<std::string> unquote(std::string_view literal);

}  // namespace milrun
