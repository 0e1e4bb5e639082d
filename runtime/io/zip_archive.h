#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/io/files.h"

struct zip;

namespace milrun {

// Entries are unpacked into memory and never onto a disk, so their names cannot reach a file.
class ZipArchive {
 public:
  // Refuses an archive that would unpack to more than `limits().unpacked_bytes`.
  explicit ZipArchive(Bytes bytes);

  const std::vector<std::string>& names() const { return names_; }
  // `index` is a position in `names`.
  Bytes unpack(size_t index) const;

 private:
  Bytes bytes_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> names_;
  std::vector<uint64_t> sizes_bytes_;
};

// An archive of these names and contents, not compressed. The same entries always give the same bytes.
std::string zip_entries(const std::vector<std::pair<std::string, std::string>>& entries);

}  // namespace milrun
