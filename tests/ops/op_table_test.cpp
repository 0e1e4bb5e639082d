#include "runtime/ops/op_table.h"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "tests/support/files.h"

namespace milrun::testing {
namespace {

TEST(OpTable, IsWhatTheDocsHold) {
  std::ostringstream page;
  page << std::ifstream(source_path("docs/ops.md")).rdbuf();
  EXPECT_TRUE(page.str() == op_table()) << "docs/ops.md is stale. Run: build/milrun ops > docs/ops.md";
}

}  // namespace
}  // namespace milrun::testing
