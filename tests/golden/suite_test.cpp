#include "golden/suite/suite.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

namespace milrun::golden {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

CaseResult behave_as_named(const std::filesystem::path& name) {
  if (name == "crashes") raise(SIGTERM);
  if (name == "hangs") pause();
  return {.name = name.string(), .passed = true, .text = std::string(200000, '\n')};
}

TEST(Suite, ACaseThatCrashesFailsAlone) {
  const std::vector<std::filesystem::path> cases{"a", "crashes", "b", "crashes", "c"};
  for (const int jobs : {1, 3}) {
    const std::vector<CaseResult> results = run_suite(cases, behave_as_named, {.jobs = jobs});
    EXPECT_THAT(to_text(Suite{results}), EndsWith("3 passed, 2 failed\n"));
    EXPECT_THAT(results[1].problem, HasSubstr("crashed: Terminated"));
    EXPECT_EQ(results[4].name, "c");
    EXPECT_EQ(results[4].text.size(), 200000);
  }
}

TEST(Suite, ACaseThatHangsIsStoppedAndTheNextOneRuns) {
  const std::vector<std::filesystem::path> cases{"hangs", "a"};
  const std::vector<CaseResult> results = run_suite(cases, behave_as_named, {.timeout_seconds = 2});
  EXPECT_THAT(results[0].problem, HasSubstr("limit of 2 seconds"));
  EXPECT_TRUE(results[1].passed);
}

}  // namespace
}  // namespace milrun::golden
