#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "golden/suite/cases.h"

namespace milrun::golden {

struct SuiteOptions {
  int jobs = 1;
  double timeout_seconds = 600;                      // For one case.
  std::function<void(const CaseResult&)> on_result;  // In the order in which cases finish.
};

// Runs each case in one of `jobs` child processes, so that one which crashes or hangs fails alone. The results are in
// the order of `cases`. Call it before this process has used threads, which do not survive a fork.
std::vector<CaseResult> run_suite(std::span<const std::filesystem::path> cases,
                                  const std::function<CaseResult(const std::filesystem::path&)>& run,
                                  const SuiteOptions& options);

}  // namespace milrun::golden
