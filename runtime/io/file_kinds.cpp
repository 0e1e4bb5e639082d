#include "runtime/io/file_kinds.h"

#include <algorithm>

#include "base/error.h"

namespace milrun {
namespace {

struct Signature {
  std::string_view start;
  FileKind kind;
  std::string_view description;
  size_t offset = 0;
};

constexpr Signature kSignatures[] = {
    {"ET12", FileKind::kPte, "an ExecuTorch program", 4},
    {"version https://git-lfs", FileKind::kLfsPointer, "a Git LFS pointer"},
    {"PK\x03\x04", FileKind::kZip, "a zip archive"},
    {"PK\x05\x06", FileKind::kZip, "an empty zip archive"},
    {"\x93NUMPY", FileKind::kNpy, "one .npy array"},
    {"\x89PNG", FileKind::kPng, "a PNG image"},
    {"\xFF\xD8\xFF", FileKind::kJpeg, "a JPEG image"},
    {"GIF8", FileKind::kOther, "a GIF image"},
    {"BM", FileKind::kOther, "a BMP image"},
    {"II*", FileKind::kOther, "a TIFF image"},
    {{"MM\0*", 4}, FileKind::kOther, "a TIFF image"},
    {"WEBP", FileKind::kOther, "a WebP image", 8},
    {"ftypheic", FileKind::kOther, "a HEIC image", 4},
    {"ftypavif", FileKind::kOther, "an AVIF image", 4},
    {"\x80\x02", FileKind::kPickle, "a Python pickle"},
    {"\x80\x04", FileKind::kPickle, "a Python pickle"},
    {"\x80\x05", FileKind::kPickle, "a Python pickle"},
    {"\x89HDF", FileKind::kOther, "an HDF5 file"},
    {"\x1F\x8B", FileKind::kOther, "a gzip file"},
    {"\xFF\xFE", FileKind::kOther, "text in UTF-16 (milrun reads UTF-8)"},
    {"\xFE\xFF", FileKind::kOther, "text in UTF-16 (milrun reads UTF-8)"},
    {"<!DOCTYPE", FileKind::kOther, "a web page"},
    {"<!doctype", FileKind::kOther, "a web page"},
};

const Signature* signature_of(std::string_view contents) {
  const auto* found = std::ranges::find_if(kSignatures, [&](const Signature& known) {
    return contents.substr(std::min(known.offset, contents.size())).starts_with(known.start);
  });
  return found == std::end(kSignatures) ? nullptr : found;
}

}  // namespace

FileKind kind_of(std::string_view contents) {
  if (contents.empty()) return FileKind::kEmpty;
  const Signature* signature = signature_of(contents);
  return signature != nullptr ? signature->kind : FileKind::kUnknown;
}

std::string wrong_kind(std::string_view contents, std::string_view wanted) {
  if (contents.empty()) return str("it is empty, not ", wanted);
  const Signature* signature = signature_of(contents);
  if (signature == nullptr) return str("it is not ", wanted, ", or it is truncated or damaged");
  const bool is_pointer = signature->kind == FileKind::kLfsPointer;
  return str("it is ", signature->description, ", not ", wanted, is_pointer ? "; run `git lfs pull` to fetch it" : "");
}

}  // namespace milrun
