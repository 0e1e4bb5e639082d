#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "golden/parity.h"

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

// Every case folder at or below the roots, sorted within each root.
std::vector<std::filesystem::path> find_cases(const std::vector<std::filesystem::path>& roots);

// Reaches a verdict without looking at the labels, then compares. It does not throw.
CaseResult run_case(const std::filesystem::path& folder, const ParityOptions& options);

// The file of a later step: `out.npz` becomes `out.2.npz`. Step 0 keeps the name.
std::filesystem::path step_path(const std::filesystem::path& first, size_t step);

// Writes a case folder that expects the report's verdict, whole or not at all.
void write_case(const std::filesystem::path& folder, const Program& program, const Steps& inputs, const Steps& expected,
                const Report& report, const std::optional<Tolerance>& tolerance);

}  // namespace milrun::golden
