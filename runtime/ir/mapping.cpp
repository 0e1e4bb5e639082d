#include "runtime/ir/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "base/error.h"
#include "base/system.h"
#include "runtime/ir/mapped_range.h"

namespace milrun {
namespace {

class MappedFile {
 public:
  MappedFile(int descriptor, const struct stat& status, std::string name)
      : name_(std::move(name)), status_(status), descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
    if (descriptor_ >= 0) start_ = mmap(nullptr, size_bytes(), PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (is_mapped()) range_.emplace(start_, size_bytes());
  }
  ~MappedFile() {
    range_.reset();
    if (is_mapped()) munmap(start_, size_bytes());
    if (descriptor_ >= 0) close(descriptor_);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  bool is_mapped() const { return start_ != MAP_FAILED; }
  std::byte* start() const { return static_cast<std::byte*>(start_); }
  size_t size_bytes() const { return status_.st_size; }

  void require_unchanged() {
    if (!has_changed_ && !range_->was_zeroed() && !seems_written()) return;
    has_changed_ = true;
    throw LimitReached(name_, " was overwritten while it was in use; load it again. To replace a file safely, remove ",
                       "the old one first, or move the new one over it");
  }

 private:
  // A copy may keep the size and the date, so a change counts as a write unless a move, a link or a new
  // permission explains it.
  bool seems_written() const {
    struct stat now{};
    if (fstat(descriptor_, &now) != 0) return true;
    const os::FileTimes before = os::times_of(status_);
    const os::FileTimes after = os::times_of(now);
    if (now.st_size != status_.st_size || after.written_nanoseconds != before.written_nanoseconds) return true;
    if (after.changed_nanoseconds == before.changed_nanoseconds) return false;
    struct stat named{};
    const bool is_in_place = stat(name_.c_str(), &named) == 0 && named.st_ino == now.st_ino;
    return is_in_place && now.st_nlink == status_.st_nlink && now.st_mode == status_.st_mode &&
           now.st_uid == status_.st_uid && now.st_gid == status_.st_gid;
  }

  std::string name_;
  struct stat status_;
  int descriptor_;
  void* start_ = MAP_FAILED;
  std::optional<MappedRange> range_;
  std::atomic<bool> has_changed_ = false;
};

// A deleter, by which a tensor over part of the file finds it.
struct FileOwner {
  void operator()(const void* /*start*/) { file.reset(); }
  std::unique_ptr<MappedFile> file;
};

MappedFile* file_behind(const std::shared_ptr<const void>& memory) {
  const auto* owner = std::get_deleter<FileOwner>(memory);
  return owner != nullptr ? owner->file.get() : nullptr;
}

}  // namespace

std::shared_ptr<const void> map_memory(int descriptor, const struct stat& status, std::string name) {
  auto file = std::make_unique<MappedFile>(descriptor, status, std::move(name));
  if (!file->is_mapped()) return nullptr;
  const void* start = file->start();
  return {start, FileOwner{std::move(file)}};
}

void require_unchanged(const std::shared_ptr<const void>& memory) {
  if (MappedFile* file = file_behind(memory)) file->require_unchanged();
}

MappedWeights::MappedWeights(const Function& function) {
  for (const Value& value : function.values) {
    const MappedFile* file = file_behind(value.constant.storage());
    if (file != nullptr && std::ranges::count(files_, file, file_behind) == 0)
      files_.push_back(value.constant.storage());
  }
}

void MappedWeights::require_unchanged() const { std::ranges::for_each(files_, milrun::require_unchanged); }

void release_mapped_pages(const Tensor& tensor) {
  // Reading one page maps its neighbours too, up to a huge page.
  constexpr size_t kReachBytes = 2 << 20;
  constexpr size_t kLeastBytes = 16 << 10;
  const MappedFile* file = file_behind(tensor.storage());
  if (file == nullptr || tensor.size_bytes() < kLeastBytes) return;
  const size_t offset = static_cast<const std::byte*>(tensor.data()) - file->start();
  const size_t first = (offset - std::min(offset, kReachBytes)) / kReachBytes * kReachBytes;
  const size_t last = std::min(offset + tensor.size_bytes() + kReachBytes, file->size_bytes());
  os::drop_file_pages(file->start() + first, last - first);
}

}  // namespace milrun
