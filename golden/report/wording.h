#pragma once

#include <cmath>
#include <filesystem>
#include <iomanip>
#include <string>
#include <vector>

#include "base/error.h"

// How reports write numbers and lists.
namespace milrun::golden {

// Three significant digits, for a measure.
inline std::string rounded(double value) {
  return std::abs(value) >= 1000 && std::abs(value) < 1e6 ? str(std::llround(value)) : str(std::setprecision(3), value);
}

// Enough digits to tell two fp32 values apart in all but the last place.
inline std::string precise(double value) { return str(std::setprecision(8), value); }

// Four significant digits, and more for what is nearly 1.
inline std::string metric_value(double value) {
  return str(std::setprecision(value > 0.999 && value < 1 ? 7 : 4), value);
}

inline std::string percent(double share) { return rounded(100 * share) + "%"; }

// Rounding must not turn nearly all into all.
inline std::string share_words(double share) { return percent(share < 1 ? std::min(share, 0.999) : 1); }

inline std::string megabytes(int64_t bytes) { return rounded(static_cast<double>(bytes) / 1e6) + " MB"; }

// Without as many of its first folders as it takes to fit.
inline std::string shortened_path(const std::string& path, size_t room) {
  constexpr std::string_view kDots = "...";
  if (path.size() <= room) return path;
  const size_t slash = std::min(path.find('/', path.size() - room + kDots.size()), path.rfind('/', path.size() - 2));
  return slash == std::string::npos || slash <= kDots.size() ? path : str(kDots, path.substr(slash));
}

// From the package that holds it, or else from the current folder.
inline std::string file_and_line(std::string file, int64_t line) {
  constexpr size_t kLongestFile = 72;
  constexpr std::string_view kPackages = "/site-packages/";
  std::error_code no_folder;
  const std::string here = std::filesystem::current_path(no_folder).string() + "/";
  if (const size_t start = file.rfind(kPackages); start != std::string::npos) {
    file.erase(0, start + kPackages.size());
  } else if (here.size() > 1 && file.starts_with(here)) {
    file.erase(0, here.size());
  }
  return str(shortened_path(file, kLongestFile), ":", line);
}

inline std::string without_backticks(std::string_view markdown) {
  std::string text(markdown);
  std::erase(text, '`');
  return text;
}

// `1 element`, `2 elements`.
inline std::string counted(int64_t count, std::string_view noun) {
  return str(count, " ", noun, count == 1 ? "" : "s");
}

// `a, b, c and 5 more`.
template <class Range>
std::string first_few(const Range& items, size_t most) {
  if (items.size() <= most) return join(items);
  return str(join(Range(items.begin(), items.begin() + most)), " and ", items.size() - most, " more");
}

// `'a', 'b' and 5 more`.
inline std::string in_quotes(std::vector<std::string> names) {
  for (std::string& name : names) name = str("'", name, "'");
  return first_few(names, 6);
}

}  // namespace milrun::golden
