#pragma once

#include "base/caller.h"
#include "golden/finding.h"
#include "golden/report/wording.h"

namespace milrun::golden {

// A headline, and then texts with labels, in 100 columns. All but the first line are indented, so that no name can pass
// for a verdict.
class Lines {
 public:
  static constexpr size_t kWidth = 100;
  // Where room is short, each that is needed gets a line before any other does.
  enum class Need : uint8_t { kNeeded, kIfRoom };
  enum class Language : uint8_t { kPython, kShell };

  // With a `cap`, the headline takes at most so many lines.
  explicit Lines(std::string_view headline, size_t cap = SIZE_MAX);

  void add(std::string_view label, std::string_view text, Need need = Need::kNeeded);
  // It is broken only where it can still be pasted. Where it does not fit whole, `instead` stands in its place.
  void add_code(std::string_view label, std::string_view code, Language language, std::string_view instead,
                Need need = Need::kNeeded);
  // Shows at most `most` of the items.
  template <class Item, class Describe>
  void add_few(std::string_view label, const std::vector<Item>& items, size_t most, const Describe& describe) {
    for (size_t i = 0; i < std::min(items.size(), most); ++i) add(i == 0 ? label : "", describe(items[i]));
    if (items.size() > most)
      add("",
          str("and ", items.size() - most, " more; ", option_name("json"), " and ", option_name("html"), " list all"));
  }

  std::string headline() const;
  // What follows the headline, so that both take at most `most` lines. A text that is cut ends in dots.
  std::string body(size_t most = SIZE_MAX) const;
  std::string text() const { return headline() + body(); }

 private:
  struct Entry {
    std::string label;
    Names lines;
    Need need;
    std::string instead;  // Of code.
  };
  std::vector<size_t> share_out(size_t room) const;

  Names headline_;
  std::vector<Entry> entries_;
};

}  // namespace milrun::golden
