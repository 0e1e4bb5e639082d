#include "runtime/io/zip_archive.h"

#include <zip.h>

#include <utility>

#include "base/limits.h"
#include "runtime/ir/tensor.h"

namespace milrun {
namespace {

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

Source source_over(std::string_view contents) {
  Source source(zip_source_buffer_create(contents.data(), contents.size(), 0, nullptr), zip_source_free);
  require(source != nullptr, "out of memory for a zip archive");
  return source;
}

zip_t* open_archive(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  zip_t* archive = zip_open_from_source(source.get(), flags, &error);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  require(archive != nullptr, "the zip archive is truncated or damaged (", cause, ")");
  zip_source_keep(source.get());  // The archive now frees it too.
  return archive;
}

}  // namespace

ZipArchive::ZipArchive(Bytes bytes)
    : bytes_(std::move(bytes)), archive_(open_archive(source_over(bytes_.view), ZIP_RDONLY), zip_discard) {
  uint64_t left_bytes = limits().unpacked_bytes;
  for (int64_t i = 0, count = zip_get_num_entries(archive_.get(), 0); i < count; ++i) {
    zip_stat_t entry;
    require(zip_stat_index(archive_.get(), i, 0, &entry) == 0, "entry ", i, " of the zip archive is damaged");
    if (entry.size >= left_bytes) {
      reach_limit("max-unpacked-size",
                  str("with '", entry.name, "' (", entry.size, " bytes) it unpacks to more than the limit of ",
                      limits().unpacked_bytes, " bytes"));
    }
    left_bytes -= entry.size;
    names_.emplace_back(entry.name);
    sizes_bytes_.push_back(entry.size);
  }
}

Bytes ZipArchive::unpack(size_t index) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  if (!file) throw Error("cannot unpack '", names_[index], "': ", zip_strerror(archive_.get()));
  const uint64_t size_bytes = sizes_bytes_[index];
  const std::shared_ptr<std::byte> memory = allocate_bytes(size_bytes);
  // Reading on to the end makes libzip verify the checksum, and shows an entry that is larger than it claims.
  char beyond = 0;
  const bool is_whole = std::cmp_equal(zip_fread(file.get(), memory.get(), size_bytes), size_bytes) &&
                        zip_fread(file.get(), &beyond, 1) == 0;
  require(is_whole, "cannot unpack '", names_[index], "': it is damaged, or its unpacked size is not the ", size_bytes,
          " bytes to which the archive limits it");
  return {{reinterpret_cast<const char*>(memory.get()), size_bytes}, memory};
}

std::string zip_entries(const std::vector<std::pair<std::string, std::string>>& entries) {
  // libzip writes nothing for an archive without entries, which is its end record alone.
  if (entries.empty()) return std::string("PK\x05\x06").append(18, '\0');
  constexpr uint16_t kFirstDosDate = 0x21;
  const Source target = source_over({});
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(open_archive(target, ZIP_TRUNCATE), zip_discard);
  for (const auto& [name, contents] : entries) {
    const Source source = source_over(contents);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), source.get(), ZIP_FL_ENC_UTF_8);
    if (index < 0) throw Error("cannot store '", name, "': ", zip_strerror(archive.get()));
    zip_source_keep(source.get());
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    zip_file_set_dostime(archive.get(), index, 0, kFirstDosDate, 0);
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    throw Error("cannot make a zip archive: ", zip_strerror(closing));
  }
  zip_stat_t status;
  require(zip_source_stat(target.get(), &status) == 0 && zip_source_open(target.get()) == 0,
          "cannot make a zip archive");
  std::string bytes(status.size, '\0');
  zip_source_read(target.get(), bytes.data(), bytes.size());
  zip_source_close(target.get());
  return bytes;
}

}  // namespace milrun
