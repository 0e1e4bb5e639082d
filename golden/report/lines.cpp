#include "golden/report/lines.h"

#include <ranges>

#include "golden/report/quoting.h"

namespace milrun::golden {
namespace {

constexpr size_t kIndent = 11;
constexpr size_t kTextWidth = Lines::kWidth - kIndent;
constexpr std::string_view kDots = " ...";

// In code, a space between quotes is part of its word.
Names words_of(std::string_view line, bool is_code) {
  Names words(1);
  char quote = 0;
  bool is_escaped = false;
  for (const char letter : line) {
    if (letter == ' ' && quote == 0 && words.back().find_first_not_of(' ') != std::string::npos) {
      words.emplace_back();
      continue;
    }
    words.back() += letter;
    if (is_code && !is_escaped && (letter == quote || (quote == 0 && (letter == '"' || letter == '\''))))
      quote = quote == 0 ? letter : '\0';
    is_escaped = !is_escaped && letter == '\\' && quote != '\'';
  }
  return words;
}

// The first line may be `head_start` longer. A word that is longer than a line stays whole.
Names wrapped(std::string_view text, size_t head_start = 0, bool is_code = false, std::string_view line_end = "") {
  Names lines;
  const std::string shown = printable(text.substr(0, text.find_last_not_of('\n') + 1));
  for (const auto paragraph : std::views::split(shown, '\n')) {
    bool is_first = true;
    for (const std::string& word : words_of({paragraph.begin(), paragraph.end()}, is_code)) {
      const size_t room = kTextWidth - line_end.size() + (lines.size() == 1 ? head_start : 0);
      if (!is_first && lines.back().size() + 1 + word.size() <= room) {
        lines.back() += " " + word;
        continue;
      }
      if (!is_first) lines.back() += line_end;
      lines.push_back(word);
      is_first = false;
    }
  }
  return lines;
}

Names cut_to(Names lines, size_t count) {
  if (lines.size() <= count) return lines;
  lines.resize(count);
  std::string& last = lines.back();
  while (last.size() + kDots.size() > kTextWidth && last.find(' ') != std::string::npos) last.resize(last.rfind(' '));
  last += kDots;
  return lines;
}

std::string labelled(std::string_view label, const Names& lines) {
  std::string text;
  for (const std::string& line : lines) {
    text += str("  ", std::left, std::setw(kIndent - 2), label, line, '\n');
    label = "";
  }
  return text;
}

}  // namespace

Lines::Lines(std::string_view headline, size_t cap) : headline_(cut_to(wrapped(headline, kIndent), cap)) {}

void Lines::add(std::string_view label, std::string_view text, Need need) {
  if (!text.empty()) entries_.push_back({std::string(label), wrapped(text), need});
}

void Lines::add_code(std::string_view label, std::string_view code, Language language, std::string_view instead,
                     Need need) {
  const std::string_view line_end = language == Language::kShell ? " \\" : "";
  if (!code.empty())
    entries_.push_back({std::string(label), wrapped(code, 0, /*is_code=*/true, line_end), need, std::string(instead)});
}

std::string Lines::headline() const {
  return headline_[0] + '\n' + labelled("", Names(headline_.begin() + 1, headline_.end()));
}

// The lines that each entry gets: one each, then all for code, then one more each in turn.
std::vector<size_t> Lines::share_out(size_t room) const {
  std::vector<size_t> shares(entries_.size());
  for (const Need need : {Need::kNeeded, Need::kIfRoom}) {
    const auto grant = [&](const auto& wanted_by) {
      const size_t before = room;
      for (size_t i = 0; i < entries_.size(); ++i) {
        const size_t wanted =
            entries_[i].need == need ? wanted_by(entries_[i], entries_[i].lines.size() - shares[i]) : 0;
        if (wanted > room) continue;
        shares[i] += wanted;
        room -= wanted;
      }
      return room < before;
    };
    grant([](const Entry&, size_t left) { return std::min<size_t>(left, 1); });
    grant([](const Entry& entry, size_t left) { return entry.instead.empty() ? 0 : left; });
    while (
        grant([](const Entry& entry, size_t left) { return entry.instead.empty() ? std::min<size_t>(left, 1) : 0; })) {
    }
  }
  return shares;
}

std::string Lines::body(size_t most) const {
  const std::vector<size_t> shares = share_out(most - std::min(most, headline_.size()));
  const auto is_too_wide = [&](const std::string& line) { return most != SIZE_MAX && line.size() > kTextWidth; };
  std::string text;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (shares[i] == 0) continue;
    const bool is_whole = shares[i] == entry.lines.size() && std::ranges::none_of(entry.lines, is_too_wide);
    text += labelled(entry.label,
                     is_whole || entry.instead.empty() ? cut_to(entry.lines, shares[i]) : Names{entry.instead});
  }
  return text;
}

}  // namespace milrun::golden
