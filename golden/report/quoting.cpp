#include "golden/report/quoting.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "runtime/io/json_text.h"

namespace milrun::golden {
std::string escape_markup(std::string_view text) {
  static const std::map<char, std::string> kEntities{{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}};
  // XML allows neither control characters nor broken UTF-8.
  std::string escaped;
  for (const char letter : printable(text))
    escaped += kEntities.contains(letter) ? kEntities.at(letter) : std::string(1, letter);
  return escaped;
}

std::string quote_for_shell(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./=,:+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

// Every escape that this JSON writer uses means the same in Python.
std::string quote_for_python(std::string_view text) { return quote(text); }

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  // The trip through JSON replaces broken UTF-8.
  const std::string valid = unquote(quote(text)).value();
  std::string shown;
  for (size_t i = 0; i < valid.size(); ++i) {
    const std::string_view rest = std::string_view(valid).substr(i);
    if (rest.starts_with("\uFFFE") || rest.starts_with("\uFFFF")) {
      shown += "\uFFFD";
      i += 2;
      continue;
    }
    // The controls U+0080 to U+009F are their own code after the byte C2.
    const bool is_wide_control = rest[0] == '\xC2' && static_cast<unsigned char>(rest[1]) < 0xA0;
    const unsigned char letter = valid[is_wide_control ? ++i : i];
    if (is_wide_control || letter == 0x7F || (letter < 0x20 && letter != '\n')) {
      shown += {'\\', 'x', kDigits[letter >> 4], kDigits[letter & 15]};
    } else {
      shown += static_cast<char>(letter);
    }
  }
  return shown;
}

}  // namespace milrun::golden
