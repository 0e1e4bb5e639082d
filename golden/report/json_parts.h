#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "golden/experiment/sample_files.h"
#include "golden/verdict/decide.h"

// What the files that write and read JSON share.
namespace milrun::golden {

using Json = nlohmann::ordered_json;

inline constexpr std::string_view kRowNames[] = {"values", "labels", "tokens"};

inline Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }
inline std::string text_in(const Json& json) { return json.is_null() ? std::string() : json.get<std::string>(); }

// JSON has no infinity or NaN, and null would lose which one it was.
inline Json number(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}
inline Json number(const std::optional<double>& value) { return value ? number(*value) : Json(); }
inline double number_in(const Json& json) {
  return json.is_string() ? std::strtod(json.get<std::string>().c_str(), nullptr) : json.get<double>();
}

template <class Items, class Convert>
Json list(const Items& items, const Convert& convert) {
  Json result = Json::array();
  for (const auto& item : items) result.push_back(convert(item));
  return result;
}

// The fields `samples`, `partial`, `metrics`, `requirements` and `data`.
Json measures_json(const Measures& measures);
Json finding_json(const Finding& finding);

inline Json requirement_json(const Requirement& wanted) {
  return {{"output", wanted.output},
          {"metric", wanted.metric},
          {"limit", number(wanted.limit)},
          {"is_ceiling", wanted.is_ceiling}};
}

inline Json part_json(const Shard& shard) {
  return {{"index", shard.index}, {"count", shard.count}, {"digest", shard.digest}};
}
inline Shard part_in(const Json& json) { return {json.at("index"), json.at("count"), json.value("digest", "")}; }

}  // namespace milrun::golden
