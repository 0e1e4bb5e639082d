#include "runtime/io/json_text.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/io/file_kinds.h"

namespace milrun {

using nlohmann::json;

std::string root_model_path(std::string_view manifest) {
  if (kind_of(manifest) != FileKind::kUnknown) throw Error(wrong_kind(manifest, "a manifest"));
  try {
    const json root = json::parse(manifest);
    return root.at("itemInfoEntries").at(root.at("rootModelIdentifier").get<std::string>()).at("path");
  } catch (const json::parse_error& error) {
    throw Error("it is not valid JSON at line ", std::ranges::count(manifest.substr(0, error.byte - 1), '\n') + 1,
                "; restore it, or remove it to let milrun find the model");
  } catch (const json::exception&) {
    throw Error("its rootModelIdentifier does not lead to the path of an item in itemInfoEntries");
  }
}

std::string manifest_for(const std::vector<std::string>& items) {
  const auto identifier = [](size_t index) { return str("00000000-0000-4000-8000-00000000000", index); };
  json root = {{"fileFormatVersion", "1.0.0"}, {"rootModelIdentifier", identifier(0)}};
  for (size_t i = 0; i < items.size(); ++i) {
    root["itemInfoEntries"][identifier(i)] = {{"author", "com.apple.CoreML"},
                                              {"description", "Written by milrun"},
                                              {"name", items[i]},
                                              {"path", "com.apple.CoreML/" + items[i]}};
  }
  return root.dump(4) + "\n";
}

std::string quote(std::string_view text) { return json(text).dump(-1, ' ', false, json::error_handler_t::replace); }

std::optional<std::string> unquote(std::string_view literal) {
  const json parsed = json::parse(literal, nullptr, false);
  return parsed.is_string() ? std::optional(parsed.get<std::string>()) : std::nullopt;
}

}  // namespace milrun
