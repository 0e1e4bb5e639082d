#pragma once

#include <optional>
#include <string>
#include <vector>

#include "golden/experiment/sample_files.h"

namespace milrun::golden {

// The outcome of one case folder: see docs/files.md.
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
  std::vector<std::string> warnings;

  // Absent where the case has no such label.
  std::optional<bool> culprit_right;
  std::optional<bool> module_right;
};

struct Suite {
  std::vector<CaseResult> cases;
  std::optional<Shard> shard;
};

// The closing lines: how often culprit and module were right, then `N passed, N failed`.
std::string to_text(const Suite& suite);
std::string to_json(const Suite& suite);
std::string to_junit(const Suite& suite);
std::string to_html(const Suite& suite);

// One entry of the JSON report, which is also how a result leaves its process.
std::string encode(const CaseResult& result);
CaseResult decode_case_result(std::string_view encoded);

}  // namespace milrun::golden
