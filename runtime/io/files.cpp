#include "runtime/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <set>
#include <system_error>

namespace milrun {
namespace {

namespace fs = std::filesystem;

void require_success(bool succeeded, std::string_view verb, const fs::path& path) {
  if (!succeeded) throw Error("cannot ", verb, " ", path.string(), ": ", std::generic_category().message(errno));
}

// Absolute, with links followed and no trailing slash.
fs::path resolved(const fs::path& output) {
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(output, error), error);
  require(!error, "cannot write ", output.string(), ": ", error.message());
  return path.has_filename() ? path : path.parent_path();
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

  // Fewer than `size_bytes` if the file ends first; -1 on an error.
  ssize_t read_up_to(char* target, size_t size_bytes) const {
    size_t filled = 0;
    while (filled < size_bytes) {
      const ssize_t got = read(number_, target + filled, size_bytes - filled);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) return -1;
      if (got > 0) filled += got;
    }
    return static_cast<ssize_t>(filled);
  }

 private:
  int number_;
};

// While any of these lasts, a signal that would end the process waits, so that drafts can be removed first. A program
// that handles the signal itself, as Python does, is left to it.
class SignalHold {
 public:
  SignalHold() {
    const std::scoped_lock lock(mutex);
    if (holders++ == 0) replace_handlers(SIG_DFL, note);
  }
  ~SignalHold() {
    const std::scoped_lock lock(mutex);
    if (--holders > 0) return;
    replace_handlers(note, SIG_DFL);
    if (const int signal = pending.exchange(0)) std::raise(signal);
  }
  SignalHold(const SignalHold&) = delete;
  SignalHold& operator=(const SignalHold&) = delete;

  static bool is_interrupted() { return pending != 0; }

 private:
  // A file that grows past `ulimit -f` just fails to be written.
  static void note(int signal) {
    if (signal != SIGXFSZ) pending = signal;
  }

  static void replace_handlers(void (*from)(int), void (*to)(int)) {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXFSZ}) {
      struct sigaction action{};
      if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) continue;
      action.sa_handler = to;
      sigaction(signal, &action, nullptr);
    }
  }

  static inline std::mutex mutex;
  static inline int holders = 0;
  static inline std::atomic<int> pending = 0;
};

// A hidden folder beside an output, in which the output is made and from which it is moved into place.
class Staging {
 public:
  explicit Staging(const fs::path& output) : target_(resolved(output)) {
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

  fs::path draft() const { return folder_ / "new"; }

  // A file takes the place of a file at once. A folder must first move the earlier one aside.
  void commit() const {
    require(!SignalHold::is_interrupted(), "interrupted");
    const fs::path aside = folder_ / "old";
    std::error_code ignored;
    const bool moved_aside = fs::is_directory(draft(), ignored) && fs::is_directory(target_, ignored) &&
                             rename(target_.c_str(), aside.c_str()) == 0;
    if (rename(draft().c_str(), target_.c_str()) == 0) return;
    const int cause = errno;
    if (moved_aside) rename(aside.c_str(), target_.c_str());
    errno = cause;
    require_success(false, "write", target_);
  }

 private:
  SignalHold hold_;
  fs::path target_;
  fs::path folder_;
};

// Whether `path`, which need not exist, is `place` or lies in it, by whatever links.
bool is_within(const fs::path& path, const fs::path& place) {
  std::error_code ignored;
  if (!fs::is_directory(place, ignored))
    return fs::is_regular_file(place, ignored) && fs::equivalent(path, place, ignored);
  for (fs::path part = resolved(path); part.has_relative_path(); part = part.parent_path()) {
    if (fs::equivalent(part, place, ignored)) return true;
  }
  return false;
}

}  // namespace

Bytes map_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  require_success(file.is_open() && fstat(file.number(), &status) == 0, "read", path);
  require(S_ISREG(status.st_mode), "cannot read ", path.string(), ": it is ",
          S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  const auto size_bytes = static_cast<size_t>(status.st_size);
  if (size_bytes == 0) return {.view = ""};
  if (size_bytes > kMostCopiedBytes) {
    const std::shared_ptr<const void> memory = map_memory(file.number(), status, path);
    require_success(memory != nullptr, "read", path);
    return {{static_cast<const char*>(memory.get()), size_bytes}, memory};
  }
  constexpr std::align_val_t kAlignment{64};
  const std::shared_ptr<char> copy(static_cast<char*>(::operator new(size_bytes, kAlignment)),
                                   [](char* bytes) { ::operator delete(bytes, kAlignment); });
  const ssize_t copied_bytes = file.read_up_to(copy.get(), size_bytes);
  require_success(copied_bytes >= 0, "read", path);
  return {{copy.get(), static_cast<size_t>(copied_bytes)}, copy};
}

std::string read_file(const fs::path& path) {
  return map_file(path).decode([](std::string_view contents) { return std::string(contents); });
}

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
  staging.commit();
}

void write_folder(const fs::path& path, const std::function<void(const fs::path&)>& fill) {
  const Staging staging(path);
  try {
    fs::create_directory(staging.draft());
    fill(staging.draft());
  } catch (const fs::filesystem_error& error) {
    throw Error("cannot write ", path.string(), ": ", error.code().message());
  }
  staging.commit();
}

void require_separate(const std::vector<fs::path>& outputs, const std::vector<fs::path>& inputs) {
  std::set<fs::path> files;
  for (const fs::path& output : outputs) {
    if (std::error_code ignored; output.empty() || fs::is_other(output, ignored)) continue;
    require(files.insert(resolved(output)).second, "two outputs would go to ", output.string());
    for (const fs::path& input : inputs) {
      require(input.empty() || (!is_within(output, input) && !is_within(input, output)), "writing ", output.string(),
              " would change ", input.string(), ", which is also an input; choose another path");
    }
  }
}

}  // namespace milrun
