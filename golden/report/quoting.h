#pragma once

#include <string>
#include <string_view>

// Names come from models, and models from strangers. Each of these keeps any text as text in one kind of place.
namespace milrun::golden {

// For an element's text or a quoted attribute, in XML or HTML.
std::string escape_markup(std::string_view text);
// One word for a POSIX shell.
std::string quote_for_shell(std::string_view text);
// A Python string literal.
std::string quote_for_python(std::string_view text);
// With control characters, other than newlines, shown as `\x1b`, so that they cannot drive a terminal. Broken
// UTF-8, and the two code points that XML forbids besides, become U+FFFD.
std::string printable(std::string_view text);

}  // namespace milrun::golden
