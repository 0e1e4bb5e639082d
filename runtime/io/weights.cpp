#include "runtime/io/weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "runtime/io/file_kinds.h"

namespace milrun {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are used as they are stored");

constexpr size_t kAlignmentBytes = 64;
constexpr uint32_t kFormatVersion = 2;
constexpr uint32_t kSentinel = 0xDEADBEEF;

struct FileHeader {
  uint32_t blob_count = 0;  // Some writers miscount, so it is not read.
  uint32_t version = kFormatVersion;
  uint64_t reserved[7] = {};
};

struct Record {
  uint32_t sentinel = kSentinel;
  uint32_t dtype_code = 0;
  uint64_t size_bytes = 0;
  uint64_t data_offset = 0;
  uint64_t spare_bits = 0;  // Garbage in older files, so it is not read.
  uint64_t reserved[4] = {};
};
static_assert(sizeof(FileHeader) == kAlignmentBytes && sizeof(Record) == kAlignmentBytes);

struct BlobType {
  DType dtype;
  uint32_t code;
};
constexpr BlobType kBlobTypes[] = {{kFp16, 1},   {kFp32, 2},   {kUint8, 3},  {kInt8, 4},   {kInt16, 6},
                                   {kUint16, 7}, {kInt4, 8},   {kUint1, 9},  {kUint2, 10}, {kUint4, 11},
                                   {kUint3, 12}, {kUint6, 13}, {kInt32, 14}, {kUint32, 15}};

// 0 for a dtype that no blob holds.
uint32_t code_of(DType dtype) {
  const auto* found = std::ranges::find(kBlobTypes, dtype, &BlobType::dtype);
  return found == std::end(kBlobTypes) ? 0 : found->code;
}

std::string_view part_of(std::string_view file, uint64_t offset, uint64_t size_bytes) {
  require(offset <= file.size() && size_bytes <= file.size() - offset, "it is truncated: ", size_bytes,
          " bytes are wanted at offset ", offset, ", but the file has ", file.size());
  return file.substr(offset, size_bytes);
}

// A fault on a page that is still on disk would read megabytes of the weights around it, which `check` never needs.
void fetch_alone(std::string_view bytes) {
  static const auto kPageBytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % kPageBytes;
  posix_madvise(const_cast<char*>(bytes.data()) - before, before + bytes.size(), POSIX_MADV_WILLNEED);
}

template <class T>
T read_at(std::string_view file, uint64_t offset) {
  T value;
  const std::string_view bytes = part_of(file, offset, sizeof(T));
  fetch_alone(bytes);
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

Tensor read_blob(const Bytes& file, uint64_t offset, DType dtype, const Shape& shape) {
  if (file.view.size() < sizeof(FileHeader) || read_at<FileHeader>(file.view, 0).version != kFormatVersion) {
    throw Error(wrong_kind(file.view, "a weight file"));
  }
  const auto record = read_at<Record>(file.view, offset);
  require(record.sentinel == kSentinel, "no weight starts at offset ", offset,
          "; the file is damaged or belongs to another model");
  require(code_of(dtype) != 0 && record.dtype_code == code_of(dtype), "the weight at offset ", offset, " is not ",
          dtype, ", as the program says");
  const size_t size_bytes = byte_size(dtype, shape.checked_count());
  require(record.size_bytes == size_bytes, "the weight at offset ", offset, " has ", record.size_bytes, " bytes, but ",
          dtype, shape, " takes ", size_bytes);
  const std::string_view data = part_of(file.view, record.data_offset, size_bytes);
  const Tensor tensor(dtype, shape, std::shared_ptr<const void>(file.owner, data.data()));
  return record.data_offset % kAlignmentBytes == 0 ? tensor : tensor.clone();
}

}  // namespace

Tensor WeightFiles::tensor(const std::string& file, uint64_t offset, DType dtype, const Shape& shape) {
  const Bytes& bytes = open(file);
  return within(file, [&] { return read_blob(bytes, offset, dtype, shape); });
}

const Bytes& WeightFiles::open(const std::string& file) {
  constexpr std::string_view kPrefix = "@model_path/";
  const std::filesystem::path path =
      (model_folder_ / file.substr(file.starts_with(kPrefix) ? kPrefix.size() : 0)).lexically_normal();
  if (const auto found = files_.find(path); found != files_.end()) return found->second;
  require(container_.has_file(path), "the weight file ", path.string(), " is missing");
  return files_[path] = container_.open(path);
}

WeightWriter::WeightWriter() {
  const FileHeader header;
  contents_.assign(reinterpret_cast<const char*>(&header), sizeof(header));
}

bool WeightWriter::can_store(DType dtype) { return code_of(dtype) != 0; }

uint64_t WeightWriter::add(const Tensor& tensor) {
  const uint64_t offset = ceil_div(std::ssize(contents_), kAlignmentBytes) * kAlignmentBytes;
  const FileHeader header{.blob_count = ++count_};
  const Record record{.dtype_code = code_of(tensor.dtype()),
                      .size_bytes = tensor.size_bytes(),
                      .data_offset = offset + sizeof(Record),
                      .spare_bits = tensor.size_bytes() * 8 - tensor.count() * bit_width(tensor.dtype())};
  contents_.resize(record.data_offset);
  std::memcpy(contents_.data(), &header, sizeof(header));
  std::memcpy(contents_.data() + offset, &record, sizeof(record));
  contents_.append(static_cast<const char*>(tensor.data()), tensor.size_bytes());
  return offset;
}

}  // namespace milrun
