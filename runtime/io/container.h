#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/zip_archive.h"

namespace milrun {

// The files that a model may name: those of one folder, of a zip archive, or in memory. Paths are relative to its root,
// and one that leads out of it is refused. Symbolic links are followed, since a model hub's cache is made of them.
class Container {
 public:
  // Holds no file.
  Container() = default;
  explicit Container(std::filesystem::path folder) : folder_(std::move(folder)) {}
  explicit Container(ZipArchive archive);
  explicit Container(std::map<std::filesystem::path, Bytes> files);

  bool has_file(const std::filesystem::path& path) const;
  Bytes open(const std::filesystem::path& path) const;
  // The files at most `depth` folders below `folder`, sorted. What macOS adds to an archive is left out.
  std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder, int depth) const;

 private:
  std::optional<std::filesystem::path> folder_;
  std::optional<ZipArchive> archive_;
  std::vector<Bytes> in_memory_;
  std::map<std::filesystem::path, size_t> entries_;  // Their positions in either.
};

}  // namespace milrun
