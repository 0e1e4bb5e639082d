#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "golden/parity.h"
#include "golden/report/case_result.h"

namespace milrun::golden {

// Every case folder at or below the roots, sorted within each root.
std::vector<std::filesystem::path> find_cases(const std::vector<std::filesystem::path>& roots);

// Reaches a verdict without looking at the labels, then compares. It does not throw.
CaseResult run_case(const std::filesystem::path& folder, const ParityOptions& options, TorchModule& torch);

// Writes a case folder that expects the report's verdict, whole or not at all.
void write_case(const std::filesystem::path& folder, const Program& program, const Steps& inputs, const Steps& expected,
                const Report& report);

}  // namespace milrun::golden
