#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace milrun {

// Streams every part into one string.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream text;
  std::string_view pending;
  for (const auto& item : items) {
    text << pending << item;
    pending = separator;
  }
  return std::move(text).str();
}

// Whatever milrun refuses: a bad file, an ill-typed program, an op that cannot run. The message is for the user.
class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(const Parts&... parts) : std::runtime_error(str(parts...)) {}
};

// milrun could not finish: the memory ran out, a limit stood in the way, or a file in use was overwritten. That says
// nothing about the model, so this is no `Error`, and no handler that takes a refusal for evidence can catch it.
class LimitReached : public std::runtime_error {
 public:
  template <class... Parts>
  explicit LimitReached(const Parts&... parts) : std::runtime_error(str(parts...)) {}
};

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) [[unlikely]] {
    throw Error(message...);
  }
}

}  // namespace milrun
