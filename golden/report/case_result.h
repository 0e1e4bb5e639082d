#pragma once

#include <optional>
#include <span>
#include <string>

namespace milrun::golden {

// The outcome of one case folder: see docs/commands.md.
struct CaseResult {
  std::string name;
  bool passed = false;
  std::string problem;  // Why it did not pass.
  double seconds = 0;

  // What milrun said, with empty strings for nulls.
  std::string verdict;
  std::string kind;
  std::string culprit;
  std::string module;
  std::string text;  // The terminal report.

  // Absent where the case has no such label.
  std::optional<bool> culprit_right;
  std::optional<bool> module_right;
};

// The closing lines: how often culprit and module were right, then `N passed, N failed`.
std::string to_text(std::span<const CaseResult> results);
std::string to_json(std::span<const CaseResult> results);
std::string to_junit(std::span<const CaseResult> results);
std::string to_html(std::span<const CaseResult> results);

// One entry of the JSON report, which is also how a result leaves its process.
std::string encode(const CaseResult& result);
CaseResult decode_case_result(std::string_view encoded);

}  // namespace milrun::golden
