#include "runtime/io/wire/values.h"

#include <cstring>
#include <utility>

#include "runtime/io/assembler.h"

namespace milrun {
namespace {

struct WireType {
  DType dtype;
  int code;
};
constexpr WireType kWireTypes[] = {{kBool, 1},   {kString, 2},  {kFp16, 10},   {kFp32, 11},   {kFp64, 12},
                                   {kInt8, 21},  {kInt16, 22},  {kInt32, 23},  {kInt64, 24},  {kInt4, 25},
                                   {kUint8, 31}, {kUint16, 32}, {kUint32, 33}, {kUint64, 34}, {kUint4, 35},
                                   {kUint2, 36}, {kUint1, 37},  {kUint6, 38},  {kUint3, 39}};

DType decode_dtype(int code) {
  const auto* found = std::ranges::find(kWireTypes, code, &WireType::code);
  require(code != 13 && code != 40 && code != 41, "it uses ", code == 13 ? "bf16" : "fp8", ", which no MIL op takes");
  require(found != std::end(kWireTypes), "dtype number ", code, " is not one that this milrun knows");
  return found->dtype;
}

int64_t decode_size(const wire::Dimension& dimension) {
  if (!dimension.has_known()) return kUnknownSize;
  require(std::in_range<int64_t>(dimension.known().size()), "size ", dimension.known().size(), " is above any limit");
  return static_cast<int64_t>(dimension.known().size());
}

void encode_size(int64_t size, wire::Dimension& message) {
  if (size == kUnknownSize) {
    message.mutable_unknown();
  } else {
    message.mutable_known()->set_size(size);
  }
}

Type decode_tensor_type(const wire::Type& type, Type::Kind kind) {
  require(type.has_tensor(), "a type is missing, or is not made of tensors");
  const wire::Type::Tensor& tensor = type.tensor();
  Type decoded{.dtype = decode_dtype(tensor.dtype()), .kind = kind};
  const auto is_variadic = [](const wire::Dimension& dimension) { return dimension.unknown().variadic(); };
  if (tensor.rank() < 0 || std::ranges::any_of(tensor.dimensions(), is_variadic)) return decoded;
  require(tensor.rank() == tensor.dimensions_size(), "a type of rank ", tensor.rank(), " lists ",
          tensor.dimensions_size(), " sizes");
  decoded.shape.emplace();
  for (const wire::Dimension& dimension : tensor.dimensions()) decoded.shape->push_back(decode_size(dimension));
  return decoded;
}

void encode_tensor_type(DType dtype, const std::optional<Shape>& shape, wire::Type& message) {
  wire::Type::Tensor& tensor = *message.mutable_tensor();
  tensor.set_dtype(std::ranges::find(kWireTypes, dtype, &WireType::dtype)->code);
  tensor.set_rank(shape ? shape->rank() : -1);
  for (const int64_t size : shape.value_or(Shape())) encode_size(size, *tensor.add_dimensions());
}

// A tensor that borrows the message's elements.
Tensor borrowed(DType dtype, const Shape& shape, const void* data, size_t size_bytes) {
  const size_t wanted_bytes = byte_size(dtype, shape.checked_count());
  require(size_bytes == wanted_bytes, "a constant of shape ", shape, " holds ", size_bytes, " bytes of ", dtype,
          ", not ", wanted_bytes);
  if (size_bytes == 0) return {dtype, shape};
  return {dtype, shape, std::shared_ptr<const void>(std::shared_ptr<void>(), data)};
}

template <class Field>
Tensor borrowed(DType dtype, const Shape& shape, const Field& field) {
  return borrowed(dtype, shape, field.values().data(), field.values().size() * sizeof(*field.values().data()));
}

// Writers differ in the field that they pick for a dtype.
Tensor stored_numbers(const wire::Elements& elements, DType dtype, const Shape& shape) {
  switch (elements.kind_case()) {
    case wire::Elements::kFloats:
      return borrowed(kFp32, shape, elements.floats());
    case wire::Elements::kDoubles:
      return borrowed(kFp64, shape, elements.doubles());
    case wire::Elements::kInts:
      return borrowed(kInt32, shape, elements.ints());
    case wire::Elements::kLongs:
      return borrowed(dtype == kUint64 ? kUint64 : kInt64, shape, elements.longs());
    case wire::Elements::kBools:
      return borrowed(kBool, shape, elements.bools());
    default:
      return borrowed(dtype == kBool ? kUint8 : dtype, shape, elements.raw());
  }
}

Tensor decode_elements(const wire::Elements& elements, DType dtype, const Shape& shape) {
  if (dtype == kString) {
    return Tensor::of_strings(shape, {elements.strings().values().begin(), elements.strings().values().end()});
  }
  const Tensor stored = stored_numbers(elements, dtype, shape);
  return stored.dtype() == dtype ? stored.clone() : stored.as(dtype);
}

template <class T, class Field>
void fill_field(const Tensor& tensor, Field& field) {
  const auto* first = static_cast<const T*>(tensor.data());
  field.mutable_values()->Add(first, first + tensor.count());
}

}  // namespace

Type decode_type(const wire::Type& type) {
  if (type.has_state()) return decode_tensor_type(type.state().contents(), Type::Kind::kState);
  if (type.has_dictionary()) {
    return {decode_tensor_type(type.dictionary().key(), Type::Kind::kTensor).dtype, Shape(), Type::Kind::kDictionary};
  }
  if (!type.has_list()) return decode_tensor_type(type, Type::Kind::kTensor);
  Type list = decode_tensor_type(type.list().element(), Type::Kind::kList);
  list.list_length = decode_size(type.list().length());
  return list;
}

void encode_type(const Type& type, wire::Type& message) {
  switch (type.kind) {
    case Type::Kind::kTensor:
      return encode_tensor_type(type.dtype, type.shape, message);
    case Type::Kind::kState:
      return encode_tensor_type(type.dtype, type.shape, *message.mutable_state()->mutable_contents());
    case Type::Kind::kList:
      encode_size(type.list_length, *message.mutable_list()->mutable_length());
      return encode_tensor_type(type.dtype, type.shape, *message.mutable_list()->mutable_element());
    case Type::Kind::kDictionary:
      encode_tensor_type(type.dtype, Shape(), *message.mutable_dictionary()->mutable_key());
      return encode_tensor_type(kFp64, Shape(), *message.mutable_dictionary()->mutable_value());
  }
}

Tensor decode_constant(const wire::Value& value, WeightFiles& weights) {
  const Type type = decode_type(value.type());
  if (type.kind == Type::Kind::kList) {
    std::vector<Tensor> scalars;
    for (const wire::Value& item : value.immediate().list().items()) scalars.push_back(decode_constant(item, weights));
    return join_scalars(type.dtype, scalars);
  }
  require(type.is_tensor() && type.has_static_shape(), "a constant cannot be ", type);
  if (value.has_blob()) return weights.tensor(value.blob().file(), value.blob().offset(), type.dtype, *type.shape);
  return decode_elements(value.immediate().tensor(), type.dtype, *type.shape);
}

void encode_immediate(const Tensor& tensor, wire::Value& message) {
  encode_tensor_type(tensor.dtype(), tensor.shape(), *message.mutable_type());
  wire::Elements& elements = *message.mutable_immediate()->mutable_tensor();
  switch (tensor.dtype()) {
    case kString:
      return elements.mutable_strings()->mutable_values()->Add(tensor.strings().begin(), tensor.strings().end());
    case kBool:
      return fill_field<uint8_t>(tensor, *elements.mutable_bools());
    case kFp32:
      return fill_field<float>(tensor, *elements.mutable_floats());
    case kFp64:
      return fill_field<double>(tensor, *elements.mutable_doubles());
    case kInt16:
    case kUint16:
    case kInt32:
      return fill_field<int32_t>(tensor.as(kInt32), *elements.mutable_ints());
    case kInt64:
    case kUint64:
      return fill_field<int64_t>(tensor, *elements.mutable_longs());
    default:
      elements.mutable_raw()->mutable_values()->assign(static_cast<const char*>(tensor.data()), tensor.size_bytes());
  }
}

void encode_as_list(const Tensor& vector, wire::Value& message) {
  const DType dtype = vector.dtype();
  require(dtype == kString || bit_width(dtype) >= 8, "a list cannot hold ", dtype);
  encode_type({dtype, Shape(), Type::Kind::kList, vector.count()}, *message.mutable_type());
  wire::Value::Immediate::List& list = *message.mutable_immediate()->mutable_list();
  for (int64_t i = 0; i < vector.count(); ++i) {
    const char* element = static_cast<const char*>(vector.data()) + byte_size(dtype, i);
    encode_immediate(dtype == kString ? Tensor::of_strings({}, {vector.strings()[i]})
                                      : borrowed(dtype, {}, element, byte_size(dtype, 1)),
                     *list.add_items());
  }
}

}  // namespace milrun
