#include "runtime/io/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace milrun {
namespace {

namespace fs = std::filesystem;

void require_success(bool succeeded, std::string_view verb, const fs::path& path) {
  if (!succeeded) throw Error("cannot ", verb, " ", path.string(), ": ", std::generic_category().message(errno));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  ~Descriptor() {
    if (is_open()) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

  bool write_all(std::string_view contents) const {
    while (!contents.empty()) {
      const ssize_t written = write(number_, contents.data(), contents.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) contents.remove_prefix(written);
    }
    return true;
  }

 private:
  int number_;
};

// A hidden folder beside an output, in which the output is made and from which it is moved into place.
class Staging {
 public:
  explicit Staging(const fs::path& output) {
    std::error_code error;
    // A link keeps pointing at the output.
    target_ = fs::weakly_canonical(fs::absolute(output), error);
    require(!error, "cannot write ", output.string(), ": ", error.message());
    if (!target_.has_filename()) target_ = target_.parent_path();
    std::string pattern = target_.parent_path() / ".milrun-XXXXXX";
    require_success(mkdtemp(pattern.data()) != nullptr, "write", output);
    folder_ = pattern;
  }
  ~Staging() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  const fs::path& target() const { return target_; }
  fs::path draft() const { return folder_ / "new"; }
  fs::path earlier() const { return folder_ / "old"; }

 private:
  fs::path target_;
  fs::path folder_;
};

bool move_entry(const fs::path& from, const fs::path& to) { return rename(from.c_str(), to.c_str()) == 0; }

}  // namespace

Bytes map_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  require_success(file.is_open() && fstat(file.number(), &status) == 0, "read", path);
  require(S_ISREG(status.st_mode), "cannot read ", path.string(), ": it is ",
          S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  const auto size_bytes = static_cast<size_t>(status.st_size);
  if (size_bytes == 0) return {.view = ""};
  void* memory = mmap(nullptr, size_bytes, PROT_READ, MAP_PRIVATE, file.number(), 0);
  require_success(memory != MAP_FAILED, "read", path);
  return {{static_cast<const char*>(memory), size_bytes},
          std::shared_ptr<void>(memory, [size_bytes](void* mapped) { munmap(mapped, size_bytes); })};
}

std::string read_file(const fs::path& path) { return std::string(map_file(path).view); }

void write_file(const fs::path& path, std::string_view contents) {
  struct stat earlier{};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  if (exists && (!S_ISREG(earlier.st_mode) || path == "/dev/stdout")) {  // A stream is written to, not replaced.
    const Descriptor stream(path, O_WRONLY | O_APPEND);
    require_success(stream.is_open() && stream.write_all(contents), "write", path);
    return;
  }
  require_success(!exists || access(path.c_str(), W_OK) == 0, "write", path);
  const Staging staging(path);
  const Descriptor file(staging.draft(), O_WRONLY | O_CREAT | O_EXCL);
  require_success(file.is_open() && file.write_all(contents) && fsync(file.number()) == 0, "write", path);
  if (exists) fchmod(file.number(), earlier.st_mode);
  require_success(move_entry(staging.draft(), staging.target()), "write", path);
}

void write_folder(const fs::path& path, const std::function<void(const fs::path&)>& fill) {
  const Staging staging(path);
  try {
    require(!fs::is_regular_file(staging.target()), "cannot write the folder ", path.string(), ": it is a file");
    fs::create_directory(staging.draft());
    fill(staging.draft());
  } catch (const fs::filesystem_error& error) {
    throw Error("cannot write ", path.string(), ": ", error.code().message());
  }
  const bool had_earlier = move_entry(staging.target(), staging.earlier());
  if (move_entry(staging.draft(), staging.target())) return;
  const int cause = errno;
  if (had_earlier) move_entry(staging.earlier(), staging.target());
  throw Error("cannot write ", path.string(), ": ", std::generic_category().message(cause));
}

}  // namespace milrun
