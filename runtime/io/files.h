#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "runtime/ir/mapping.h"

namespace milrun {

// The contents of a file or of an archive's entry. They start on a 64-byte boundary, and last as long as `owner`.
struct Bytes {
  // What `read` makes of the contents, provided that their file has not been overwritten meanwhile.
  template <class Read>
  auto decode(const Read& read) const {
    auto result = read(view);
    require_unchanged(owner);
    return result;
  }

  std::string_view view;
  std::shared_ptr<const void> owner;
};

// A file up to this size is copied, so that nothing can change it. A larger one is mapped: see mapping.h.
inline constexpr size_t kMostCopiedBytes = 4 << 20;

// Both refuse anything but a regular file, so that a link to a device or a pipe cannot stall them.
Bytes map_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);

// Outputs are whole or absent: on any failure or an interrupt, whatever was at `path` stays.
void write_file(const std::filesystem::path& path, std::string_view contents);
// `fill` gets an empty folder, which then takes the place of `path`.
void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill);

// Refuses an output that is one of the inputs, lies in one or holds one, and two outputs that are the same. Empty paths
// are passed over.
void require_separate(const std::vector<std::filesystem::path>& outputs,
                      const std::vector<std::filesystem::path>& inputs);

// Runs `work`, and puts `place` in front of what it refuses.
template <class Work>
auto within(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(place, ": ", error.what());
  } catch (const LimitReached& limit) {
    throw LimitReached(place, ": ", limit.what());
  }
}

}  // namespace milrun
