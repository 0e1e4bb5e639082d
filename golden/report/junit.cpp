#include <algorithm>

#include "base/error.h"
#include "golden/report/case_result.h"
#include "golden/report/measures_text.h"
#include "golden/report/quoting.h"
#include "golden/report/report.h"

namespace milrun::golden {
namespace {

// A case that could not be judged is an error, and one that was judged otherwise than wanted a failure.
bool is_error(const CaseResult& result) {
  return !result.passed && result.verdict != "pass" && result.verdict != "fail";
}

std::string test_case(const CaseResult& result) {
  const std::string open = str(R"(    <testcase classname="milrun" name=")", escape_markup(result.name), R"(" time=")",
                               std::fixed, result.seconds, '"');
  // CI systems show a passing test's output, and know no element for a warning.
  const std::string warnings =
      result.warnings.empty()
          ? ""
          : str("      <system-out>", escape_markup(join(result.warnings, "\n")), "</system-out>\n");
  if (result.passed) return warnings.empty() ? open + "/>\n" : str(open, ">\n", warnings, "    </testcase>\n");
  const std::string_view element = is_error(result) ? "error" : "failure";
  return str(open, ">\n      <", element, R"( type=")", escape_markup(result.kind.empty() ? element : result.kind),
             R"(" message=")", escape_markup(result.problem), R"(">)", escape_markup(result.text), "</", element, ">\n",
             warnings, "    </testcase>\n");
}

}  // namespace

std::string to_junit(const Suite& suite) {
  const std::vector<CaseResult>& results = suite.cases;
  const auto errors = std::ranges::count_if(results, is_error);
  const auto failures = std::ssize(results) - std::ranges::count_if(results, &CaseResult::passed) - errors;
  const std::string counts =
      str(R"(name="milrun" tests=")", results.size(), R"(" failures=")", failures, R"(" errors=")", errors, '"');
  std::string xml =
      str(R"(<?xml version="1.0" encoding="UTF-8"?>)", "\n<testsuites ", counts, ">\n  <testsuite ", counts, ">\n");
  for (const CaseResult& result : results) xml += test_case(result);
  return xml + "  </testsuite>\n</testsuites>\n";
}

std::string to_junit(const Report& report) {
  const std::string name = report.function.empty() ? report.model : str(report.model, "[", report.function, "]");
  const CaseResult result{.name = name,
                          .passed = report.verdict == Verdict::kPass,
                          .problem = summary_text(report),
                          .seconds = report.seconds,
                          .verdict = std::string(name_of(report.verdict)),
                          .kind = std::string(name_of(report.kind)),
                          .text = to_text(report),
                          .warnings = warning_lines(report)};
  std::vector results{result};
  for (const Outcome& outcome : report.measures.requirements) {
    results.push_back({.name = str(name, " ", outcome.requirement.output, ":", outcome.requirement.metric),
                       .passed = outcome.is_met(),
                       .problem = describe_outcome(outcome),
                       .verdict = outcome.is_met() ? "pass" : "fail",
                       .kind = "requirement"});
  }
  return to_junit(Suite{results});
}

}  // namespace milrun::golden
