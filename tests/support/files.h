#pragma once

#include <filesystem>
#include <string_view>

namespace milrun::testing {

// A file of the repository, such as "examples/linspace/buggy".
std::filesystem::path source_path(std::string_view relative);

// An empty folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace milrun::testing
