#pragma once

#include "base/caller.h"
#include "golden/report/quoting.h"
#include "golden/report/wording.h"

namespace milrun::golden {

// Lines of a label and a text. A text's further lines are indented, so that no name can pass for a verdict.
class Lines {
 public:
  explicit Lines(std::string_view headline) { append(headline); }

  void add(std::string_view label, std::string_view text) {
    if (text.empty()) return;
    text_ += str("  ", std::left, std::setw(kLabelWidth), label);
    append(text);
  }
  // Shows at most `most` of the items.
  template <class Item, class Describe>
  void add_few(std::string_view label, const std::vector<Item>& items, size_t most, const Describe& describe) {
    for (size_t i = 0; i < std::min(items.size(), most); ++i) add(i == 0 ? label : "", describe(items[i]));
    if (items.size() > most)
      add("",
          str("and ", items.size() - most, " more; ", option_name("json"), " and ", option_name("html"), " list all"));
  }
  std::string text() const { return printable(text_); }

 private:
  void append(std::string_view text) {
    for (const char letter : text)
      text_ += letter == '\n' ? "\n  " + std::string(kLabelWidth, ' ') : std::string(1, letter);
    text_ += '\n';
  }

  static constexpr int kLabelWidth = 9;
  std::string text_;
};

}  // namespace milrun::golden
