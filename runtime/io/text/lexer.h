#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace milrun {

struct Token {
  // A word is a name, a keyword or a number.
  enum class Kind : uint8_t { kWord, kString, kSymbol, kEnd };

  Kind kind = Kind::kEnd;
  std::string_view text;  // Part of the source. A string keeps its quotes.
};

// Already says where it is, so whatever encloses that place passes it on as it is.
struct TextError : Error {
  using Error::Error;
};
struct TextLimit : LimitReached {
  using LimitReached::LimitReached;
};

// The tokens of a MIL text. Spaces and comments in either of C's forms separate them.
class Lexer {
 public:
  explicit Lexer(std::string_view source);

  const Token& peek() const { return next_; }
  Token peek_second() const { return scan_after(next_.text); }
  bool is_at(std::string_view text) const { return next_.text == text; }
  Token take();
  // Takes the next token if it is `text`.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  // A word, or a string for a name that is no word.
  std::string take_name(std::string_view what);
  std::string string_value(const Token& token) const;

  // Calls `item` for each entry of a list with commas, up to and including its `closer`.
  template <class Item>
  void list_until(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (!is_at(closer) && !accept(",")) throw unexpected(next_, str("',' or '", closer, "'"));
    }
  }

  // Errors that start with the token's line and column.
  TextError error_at(const Token& token, std::string_view message) const;
  TextError unexpected(const Token& token, std::string_view wanted) const;
  // Runs `work`, and places what it refuses at the token.
  template <class Work>
  auto at(const Token& token, const Work& work) const {
    try {
      return work();
    } catch (const TextError&) {
      throw;
    } catch (const Error& error) {
      throw error_at(token, error.what());
    } catch (const TextLimit&) {
      throw;
    } catch (const LimitReached& limit) {
      throw TextLimit(error_at(token, limit.what()).what());
    }
  }

  size_t bytes_left() const { return source_.data() + source_.size() - next_.text.data(); }

 private:
  Token scan_after(std::string_view previous) const;

  std::string_view source_;
  Token next_;
};

// Whether a name can be written without quotes.
bool is_plain_name(std::string_view name);

}  // namespace milrun
