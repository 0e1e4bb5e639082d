#include "runtime/io/text/lexer.h"

#include <algorithm>
#include <utility>

#include "runtime/io/json_text.h"

namespace milrun {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '@';
}
bool continues_character(char c) { return (c & 0xC0) == 0x80; }

size_t end_of(std::string_view text, std::string_view closer, size_t from) {
  const size_t found = text.find(closer, from);
  return found == std::string_view::npos ? text.size() : found + closer.size();
}

std::string_view skip_blanks(std::string_view text) {
  for (;;) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n\f\v"), text.size()));
    if (text.starts_with("//")) {
      text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
    } else if (text.starts_with("/*")) {
      text.remove_prefix(end_of(text, "*/", 2));
    } else {
      return text;
    }
  }
}

size_t word_length(std::string_view text) {
  const bool is_number = !is_name_character(text[0]) || is_digit(text[0]);
  const auto continues = [&](size_t i) {
    if (is_name_character(text[i]) || text[i] == '.') return true;
    return is_number && (text[i] == '+' || text[i] == '-') &&
           std::string_view("eEpP").find(text[i - 1]) != std::string_view::npos;
  };
  size_t length = 1;
  while (length < text.size() && continues(length)) ++length;
  return length;
}

// An unclosed string ends with its line.
size_t string_length(std::string_view text) {
  size_t length = 1;
  while (length < text.size() && text[length] != '"' && text[length] != '\n') length += text[length] == '\\' ? 2 : 1;
  return std::min(length + 1, text.size());
}

}  // namespace

Lexer::Lexer(std::string_view source)
    : source_(source.substr(source.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0)),
      next_(scan_after(source_.substr(0, 0))) {}

Token Lexer::scan_after(std::string_view previous) const {
  const std::string_view rest = skip_blanks(source_.substr(previous.data() + previous.size() - source_.data()));
  if (rest.empty()) return {Token::Kind::kEnd, rest};
  if (rest.starts_with("->") || rest.starts_with("..."))
    return {Token::Kind::kSymbol, rest.substr(0, rest[0] == '-' ? 2 : 3)};
  if (rest[0] == '"') return {Token::Kind::kString, rest.substr(0, string_length(rest))};
  if (is_name_character(rest[0]) || rest[0] == '-' || rest[0] == '+' || rest[0] == '.') {
    return {Token::Kind::kWord, rest.substr(0, word_length(rest))};
  }
  const auto* end = std::find_if_not(rest.begin() + 1, rest.end(), continues_character);
  return {Token::Kind::kSymbol, {rest.begin(), end}};
}

Token Lexer::take() { return std::exchange(next_, scan_after(next_.text)); }

bool Lexer::accept(std::string_view text) {
  if (!is_at(text)) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) throw unexpected(next_, str("'", text, "'"));
}

std::string Lexer::take_name(std::string_view what) {
  if (next_.kind == Token::Kind::kString) return string_value(take());
  if (next_.kind != Token::Kind::kWord) throw unexpected(next_, what);
  return std::string(take().text);
}

std::string Lexer::string_value(const Token& token) const {
  if (token.kind != Token::Kind::kString) throw unexpected(token, "a string in double quotes");
  std::optional<std::string> value = unquote(token.text);
  if (!value) throw error_at(token, "this string is not closed, has a wrong escape, or is not UTF-8");
  return std::move(*value);
}

TextError Lexer::error_at(const Token& token, std::string_view message) const {
  const std::string_view before = source_.substr(0, token.text.data() - source_.data());
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  return TextError("line ", std::ranges::count(before, '\n') + 1, ", column ",
                   std::ssize(line) - std::ranges::count_if(line, continues_character) + 1, ": ", message);
}

TextError Lexer::unexpected(const Token& token, std::string_view wanted) const {
  constexpr size_t kMostShown = 40;
  const std::string found =
      token.kind == Token::Kind::kEnd ? "the end of the text" : quote(token.text.substr(0, kMostShown));
  return error_at(token, str("expected ", wanted, ", found ", found));
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_name_character);
}

}  // namespace milrun
