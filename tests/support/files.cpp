#include "tests/support/files.h"

#include <cstdlib>

#include "base/error.h"

namespace milrun::testing {

std::filesystem::path source_path(std::string_view relative) {
  return std::filesystem::path(MILRUN_SOURCE_DIR) / relative;
}

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "milrun-test-XXXXXX";
  require(mkdtemp(pattern.data()) != nullptr, "cannot create ", pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace milrun::testing
