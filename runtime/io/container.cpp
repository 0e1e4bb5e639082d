#include "runtime/io/container.h"

#include <algorithm>

namespace milrun {
namespace {

namespace fs = std::filesystem;

fs::path inside(const fs::path& path) {
  fs::path normal = path.lexically_normal();
  const bool leads_out = normal.is_absolute() || (!normal.empty() && *normal.begin() == "..");
  require(!leads_out && path.native().find('\0') == std::string::npos, "the path '", path.c_str(),
          "' leads outside the model");
  return normal;
}

bool is_macos_litter(const fs::path& path) {
  return path.native().starts_with("__MACOSX/") || path.filename().native().starts_with("._");
}

}  // namespace

Container::Container(ZipArchive archive) : archive_(std::move(archive)) {
  for (size_t i = 0; i < archive_->names().size(); ++i) {
    const fs::path path = inside(archive_->names()[i]);
    if (path.has_filename()) entries_[path] = i;
  }
}

Container::Container(std::map<fs::path, Bytes> files) {
  for (auto& [path, bytes] : files) {
    entries_[inside(path)] = in_memory_.size();
    in_memory_.push_back(std::move(bytes));
  }
}

bool Container::has_file(const fs::path& path) const {
  std::error_code ignored;
  return folder_ ? fs::is_regular_file(*folder_ / inside(path), ignored) : entries_.contains(inside(path));
}

Bytes Container::open(const fs::path& path) const {
  if (folder_) return map_file(*folder_ / inside(path));
  const auto found = entries_.find(inside(path));
  require(found != entries_.end(), "the archive has no ", path.string());
  return archive_ ? archive_->unpack(found->second) : in_memory_[found->second];
}

std::vector<fs::path> Container::files_under(const fs::path& folder, int depth) const {
  std::vector<fs::path> files;
  if (!folder_) {
    const std::string prefix = folder / "";
    for (const auto& [path, index] : entries_) {
      const std::string_view name = path.native();
      if (name.starts_with(prefix) && std::ranges::count(name.substr(prefix.size()), '/') <= depth) {
        files.push_back(path);
      }
    }
  } else {
    std::error_code error;
    const fs::path start = *folder_ / inside(folder);
    for (fs::recursive_directory_iterator entry(start, error), end; !error && entry != end; entry.increment(error)) {
      if (entry.depth() == depth) entry.disable_recursion_pending();
      const fs::path path = folder / entry->path().lexically_relative(start);
      if (has_file(path)) files.push_back(path);
    }
    std::ranges::sort(files);
  }
  std::erase_if(files, is_macos_litter);
  return files;
}

}  // namespace milrun
