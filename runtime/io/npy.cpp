#include "runtime/io/npy.h"

#include <charconv>
#include <cstring>
#include <filesystem>
#include <functional>
#include <utility>

#include "base/error.h"
#include "runtime/io/file_kinds.h"

namespace milrun {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};
constexpr TypeCode kTypeCodes[] = {{"b1", kBool},  {"f2", kFp16},   {"f4", kFp32},   {"f8", kFp64},
                                   {"i1", kInt8},  {"i2", kInt16},  {"i4", kInt32},  {"i8", kInt64},
                                   {"u1", kUint8}, {"u2", kUint16}, {"u4", kUint32}, {"u8", kUint64}};

struct Header {
  std::string_view type_code;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  Shape shape;
};

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dictionary. Returns the text from the key's value on.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const size_t found = dictionary.find(key);
  require(found != std::string_view::npos && found + key.size() < dictionary.size(), "its header has no '", key, "'");
  return skip(dictionary.substr(found + key.size() + 1), ": ");
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('('), "the shape in its header is damaged");
  Shape shape;
  // Python 2 wrote an L after a long integer.
  for (text = skip(text, "( "); !text.starts_with(')'); text = skip(text, "L, ")) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    require(error == std::errc(), "the shape in its header is damaged");
    shape.push_back(size);
    text.remove_prefix(end - text.data());
  }
  return shape;
}

Header parse_header(std::string_view dictionary) {
  const std::string_view description = value_of(dictionary, "descr");
  require(!description.starts_with('['), "it is a structured array; save each field as an array of its own");
  const std::string_view code = skip(description, "'\"<>|=");
  return {.type_code = code.substr(0, code.find_first_of("'\"")),
          .is_big_endian = skip(description, "'\"").starts_with('>'),
          .is_fortran_order = value_of(dictionary, "fortran_order").starts_with("True"),
          .shape = parse_shape(value_of(dictionary, "shape"))};
}

// Copies the elements into C order and this machine's byte order. `unit_bytes` is the size of what is byte-swapped.
void copy_elements(const Header& header, std::string_view data, size_t element_bytes, size_t unit_bytes, char* target) {
  const int64_t count = header.shape.count();
  if (count == 0) return;
  if (header.is_fortran_order) {
    Shape strides = header.shape;
    for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] = header.shape.count(0, axis);
    char* next = target;
    for_each_index(header.shape, [&](const Index& index) {
      next = std::copy_n(data.data() + dot(index, strides) * element_bytes, element_bytes, next);
    });
  } else {
    std::memcpy(target, data.data(), count * element_bytes);
  }
  if (!header.is_big_endian) return;
  for (char* unit = target; unit < target + count * element_bytes; unit += unit_bytes) {
    std::reverse(unit, unit + unit_bytes);
  }
}

void require_whole(const Header& header, std::string_view data, size_t element_bytes) {
  require(std::cmp_less_equal(header.shape.checked_count(), data.size() / element_bytes),
          "it is truncated: ", data.size(), " bytes do not fill shape ", header.shape, " at ", element_bytes,
          " bytes each");
}

// numpy holds text as UTF-32, and `path` is the standard library's converter.
template <class Convert>
auto transcoded(const Convert& convert) {
  try {
    return convert();
  } catch (const std::filesystem::filesystem_error&) {
    throw Error("its text is not valid Unicode");
  }
}

Tensor decode_strings(const Header& header, std::string_view data) {
  uint32_t length = 0;
  std::from_chars(header.type_code.data() + 1, header.type_code.data() + header.type_code.size(), length);
  require(length > 0, "the length of its strings is damaged");
  require_whole(header, data, length * sizeof(char32_t));
  std::u32string characters(header.shape.count() * length, U'\0');
  copy_elements(header, data, length * sizeof(char32_t), sizeof(char32_t), reinterpret_cast<char*>(characters.data()));
  std::vector<std::string> strings;
  for (size_t start = 0; start < characters.size(); start += length) {
    const std::u32string_view padded(characters.data() + start, length);
    const std::u32string_view text = padded.substr(0, padded.find_last_not_of(U'\0') + 1);
    strings.push_back(transcoded([&] { return std::filesystem::path(text).string(); }));
  }
  return Tensor::of_strings(header.shape, std::move(strings));
}

Tensor decode_numbers(const Header& header, std::string_view data) {
  require(!header.type_code.starts_with('O'),
          "it is a pickled array of Python objects, which milrun never loads; save it with a numeric dtype");
  const auto* type = std::ranges::find(kTypeCodes, header.type_code, &TypeCode::code);
  require(type != std::end(kTypeCodes), "its dtype '", header.type_code.substr(0, 16),
          "' is not a bool, integer or float type that Core ML takes");
  const size_t element_bytes = byte_size(type->dtype, 1);
  require_whole(header, data, element_bytes);
  Tensor tensor(type->dtype, header.shape);
  auto* elements = static_cast<char*>(tensor.mutable_data());
  copy_elements(header, data, element_bytes, element_bytes, elements);
  if (type->dtype == kBool) std::replace_if(elements, elements + tensor.count(), std::identity(), 1);
  return tensor;
}

std::string with_header(std::string_view type_code, const Shape& shape, std::string_view data) {
  std::string header = str("{'descr': '<", type_code, "', 'fortran_order': False, 'shape': (", join(shape),
                           shape.rank() == 1 ? "," : "", "), }");
  constexpr size_t kPrefixBytes = kMagic.size() + 4;
  header.append(63 - (kPrefixBytes + header.size()) % 64, ' ').push_back('\n');
  return str(kMagic, '\x01', '\0', static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8),
             header)
      .append(data);
}

std::string encode_strings(const Tensor& tensor) {
  std::vector<std::u32string> strings;
  size_t length = 1;
  for (const std::string& text : tensor.strings()) {
    strings.push_back(transcoded([&] { return std::filesystem::path(text).u32string(); }));
    length = std::max(length, strings.back().size());
  }
  std::u32string characters;
  for (const std::u32string& text : strings) characters.append(text).append(length - text.size(), U'\0');
  return with_header(str('U', length), tensor.shape(),
                     {reinterpret_cast<const char*>(characters.data()), characters.size() * sizeof(char32_t)});
}

}  // namespace

Tensor decode_npy(std::string_view contents) {
  if (kind_of(contents) != FileKind::kNpy) throw Error(wrong_kind(contents, "an .npy array"));
  constexpr size_t kLengthOffset = kMagic.size() + 2;
  require(contents.size() >= kLengthOffset + sizeof(uint32_t), "it is truncated");
  const int version = static_cast<uint8_t>(contents[kMagic.size()]);
  require(version >= 1 && version <= 3, "it has .npy format version ", version, "; milrun reads 1 to 3");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, contents.data() + kLengthOffset, length_bytes);
  contents.remove_prefix(kLengthOffset + length_bytes);
  require(header_bytes <= contents.size(), "it is truncated");
  const Header header = parse_header(contents.substr(0, header_bytes));
  const std::string_view data = contents.substr(header_bytes);
  return header.type_code.starts_with('U') ? decode_strings(header, data) : decode_numbers(header, data);
}

std::string encode_npy(const Tensor& tensor) {
  if (tensor.dtype() == kString) return encode_strings(tensor);
  const DType byte_type = is_signed_integer(tensor.dtype()) ? kInt8 : kUint8;
  const Tensor stored = bit_width(tensor.dtype()) < 8 ? tensor.as(byte_type) : tensor;
  return with_header(std::ranges::find(kTypeCodes, stored.dtype(), &TypeCode::dtype)->code, stored.shape(),
                     {static_cast<const char*>(stored.data()), stored.size_bytes()});
}

}  // namespace milrun
