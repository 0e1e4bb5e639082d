#include "runtime/io/text/literals.h"

#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/limits.h"
#include "runtime/io/assembler.h"
#include "runtime/io/json_text.h"

namespace milrun {
namespace {

template <class T, class... Format>
std::optional<T> parsed(std::string_view text, Format... format) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, format...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

template <class T, class... Format>
std::string printed(T value, Format... format) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), value, format...).ptr};
}

DType parse_dtype(Lexer& lexer) {
  const Token token = lexer.take();
  if (token.text == "tensor_buffer")
    throw lexer.error_at(token, "this is a Neural Engine dump, not the MIL of a model");
  const std::optional<DType> dtype = dtype_named(token.text);
  if (!dtype) throw lexer.unexpected(token, "a type, such as fp32 or tensor<fp32, [1, 3]>");
  return *dtype;
}

int64_t parse_size(Lexer& lexer) {
  if (lexer.accept("?")) return kUnknownSize;
  const Token token = lexer.take();
  const std::optional<int64_t> size = parsed<int64_t>(token.text);
  if (!size || *size < 0) throw lexer.unexpected(token, "a size or '?'");
  return *size;
}

Type parse_tensor_type(Lexer& lexer) {
  if (!lexer.accept("tensor")) return {parse_dtype(lexer), Shape()};
  lexer.expect("<");
  Type type{.dtype = parse_dtype(lexer)};
  lexer.expect(",");
  if (!lexer.accept("?")) {
    lexer.expect("[");
    type.shape.emplace();
    lexer.list_until("]", [&] { lexer.at(Token(lexer.peek()), [&] { type.shape->push_back(parse_size(lexer)); }); });
  }
  lexer.expect(">");
  return type;
}

std::string tensor_type_text(const Type& type) {
  if (type.shape == Shape()) return str(type.dtype);
  return str("tensor<", type.dtype, ", ", type.shape ? str(*type.shape) : "?", ">");
}

// Reads the elements of one constant, which nest by rank or form one flat list.
class ElementReader {
 public:
  ElementReader(Lexer& lexer, DType dtype, const Shape& shape) : lexer_(lexer), dtype_(dtype), shape_(shape) {}

  Tensor read() && {
    const Token start = lexer_.peek();
    if (start.text == "...") {
      throw lexer_.error_at(
          start, "this constant was left out when the program was printed; print it with `milrun inspect --output`");
    }
    // Each element takes a character at least, so a short text cannot ask for much memory.
    if (std::cmp_greater(shape_.checked_count(), lexer_.bytes_left())) throw wrong_count(start, shape_.count());
    if (dtype_ != kString) numbers_ = Tensor::zeros(dtype_, shape_);
    if (!lexer_.is_at("[")) {
      read_element();
    } else if (lexer_.peek_second().text == "[") {
      read_axis(0);
    } else {
      lexer_.take();
      lexer_.list_until("]", [&] { read_element(); });
    }
    if (filled_ != shape_.count()) throw wrong_count(start, shape_.count());
    return dtype_ == kString ? Tensor::of_strings(shape_, std::move(strings_)) : numbers_;
  }

 private:
  TextError wrong_count(const Token& token, int64_t wanted) const {
    return lexer_.error_at(token, str("shape ", shape_, " wants ", wanted, " entries here"));
  }

  void read_axis(int axis) {
    if (axis == shape_.rank()) return read_element();
    const Token start = lexer_.peek();
    lexer_.expect("[");
    int64_t entries = 0;
    lexer_.list_until("]", [&] {
      if (++entries > shape_[axis]) throw wrong_count(start, shape_[axis]);
      read_axis(axis + 1);
    });
    if (entries != shape_[axis]) throw wrong_count(start, shape_[axis]);
  }

  // A double cannot hold every 64-bit integer.
  template <class T>
  void store_exactly(const Token& token) {
    const std::optional<T> value = parsed<T>(token.text);
    if (!value) throw lexer_.unexpected(token, str("a value of ", dtype_));
    std::memcpy(static_cast<T*>(numbers_.mutable_data()) + filled_, &*value, sizeof(T));
  }

  void read_element() {
    const Token token = lexer_.take();
    if (filled_ == shape_.count()) throw lexer_.error_at(token, str("shape ", shape_, " has no room for this element"));
    if (dtype_ == kString) {
      strings_.push_back(lexer_.string_value(token));
    } else if (dtype_ == kInt64) {
      store_exactly<int64_t>(token);
    } else if (dtype_ == kUint64) {
      store_exactly<uint64_t>(token);
    } else if (dtype_ == kBool && (token.text == "true" || token.text == "false")) {
      numbers_.set(filled_, token.text == "true" ? 1 : 0);
    } else {
      const double value = number_value(lexer_, token);
      if (!is_float(dtype_) && round_to(value, dtype_) != value)
        throw lexer_.unexpected(token, str("a value of ", dtype_));
      numbers_.set(filled_, value);
    }
    ++filled_;
  }

  Lexer& lexer_;
  DType dtype_;
  Shape shape_;
  Tensor numbers_;
  std::vector<std::string> strings_;
  int64_t filled_ = 0;
};

// `fp32(1)`, or just `1`.
Tensor parse_scalar(Lexer& lexer, DType dtype) {
  if (lexer.peek().kind != Token::Kind::kWord || (lexer.peek_second().text != "(" && !lexer.is_at("tensor"))) {
    return ElementReader(lexer, dtype, {}).read();
  }
  const Token start = lexer.peek();
  if (parse_tensor_type(lexer) != Type{dtype, Shape()}) throw lexer.unexpected(start, str("a scalar of ", dtype));
  lexer.expect("(");
  Tensor scalar = ElementReader(lexer, dtype, {}).read();
  lexer.expect(")");
  return scalar;
}

Tensor parse_blob(Lexer& lexer, const Type& type, WeightFiles& weights) {
  const Token start = lexer.take();
  Tensor path;
  Tensor offset;
  lexer.expect("(");
  lexer.list_until(")", [&] {
    const Token key = lexer.take();
    if (key.text != "path" && key.text != "offset") throw lexer.unexpected(key, "'path' or 'offset'");
    lexer.expect("=");
    (key.text == "path" ? path : offset) = parse_scalar(lexer, key.text == "path" ? kString : kUint64);
  });
  if (!path.defined() || !offset.defined()) throw lexer.error_at(start, "BLOBFILE needs a path and an offset");
  return weights.tensor(path.strings()[0], *static_cast<const uint64_t*>(offset.data()), type.dtype, *type.shape);
}

Tensor parse_contents(Lexer& lexer, const Type& type, WeightFiles& weights) {
  if (type.kind == Type::Kind::kList) {
    std::vector<Tensor> scalars;
    lexer.expect("[");
    lexer.list_until("]", [&] { scalars.push_back(parse_scalar(lexer, type.dtype)); });
    return join_scalars(type.dtype, scalars);
  }
  require(type.is_tensor() && type.has_static_shape(), "a constant cannot be ", type);
  if (lexer.is_at("BLOBFILE")) return parse_blob(lexer, type, weights);
  return ElementReader(lexer, type.dtype, *type.shape).read();
}

std::string element_text(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case kString:
      return quote(tensor.strings()[index]);
    case kInt64:
      return printed(tensor.values<int64_t>()[index]);
    case kUint64:
      return printed(static_cast<const uint64_t*>(tensor.data())[index]);
    default:
      return number_text(tensor.at(index), tensor.dtype());
  }
}

void append_axis(const Tensor& tensor, int axis, int64_t& next, std::string& text) {
  if (axis == tensor.rank()) {
    text += element_text(tensor, next++);
    return;
  }
  text += '[';
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i) {
    if (i > 0) text += ", ";
    append_axis(tensor, axis + 1, next, text);
  }
  text += ']';
}

// Passes over a type of any kind, such as a tuple of dictionaries.
void skip_type(Lexer& lexer) {
  if (lexer.peek().kind != Token::Kind::kWord) throw lexer.unexpected(lexer.peek(), "a typed value, such as int32(1)");
  lexer.take();
  if (!lexer.accept("<")) return;
  for (int64_t open = 1; open > 0;) {
    const Token token = lexer.take();
    if (token.kind == Token::Kind::kEnd) throw lexer.unexpected(token, "'>'");
    open += static_cast<int>(token.text == "<") - static_cast<int>(token.text == ">");
  }
}

Literal parse_any(Lexer& lexer, int depth) {
  lexer.at(lexer.peek(), [&] { require_nesting(depth, "brackets"); });
  if (lexer.peek().kind == Token::Kind::kWord && lexer.peek_second().text == "=") {  // As in BLOBFILE(path = ...).
    lexer.take();
    lexer.take();
  }
  const std::string_view after = lexer.peek_second().text;
  if (lexer.peek().kind == Token::Kind::kWord && (after == "(" || after == "<")) {
    skip_type(lexer);
    Literal typed = parse_any(lexer, depth + 1);
    return typed.items.size() == 1 ? std::move(typed.items.front()) : std::move(typed);
  }
  Literal literal{.token = lexer.take()};
  if (literal.token.kind == Token::Kind::kWord || literal.token.kind == Token::Kind::kString) return literal;
  const size_t bracket =
      literal.token.text.size() == 1 ? std::string_view("([{").find(literal.token.text) : std::string_view::npos;
  if (bracket == std::string_view::npos) throw lexer.unexpected(literal.token, "a value");
  lexer.list_until(std::string_view(")]}").substr(bracket, 1),
                   [&] { literal.items.push_back(parse_any(lexer, depth + 1)); });
  return literal;
}

}  // namespace

Type parse_type(Lexer& lexer) {
  const std::string_view word = lexer.peek().text;
  if (word != "list" && word != "state" && word != "dict") return parse_tensor_type(lexer);
  lexer.take();
  lexer.expect("<");
  Type type = parse_tensor_type(lexer);
  if (word == "state") {
    type.kind = Type::Kind::kState;
  } else if (word == "list") {
    type.kind = Type::Kind::kList;
    if (lexer.accept(",")) type.list_length = parse_size(lexer);
  } else {
    type = {type.dtype, Shape(), Type::Kind::kDictionary};
    lexer.expect(",");
    parse_tensor_type(lexer);
  }
  lexer.expect(">");
  return type;
}

std::string type_text(const Type& type) {
  switch (type.kind) {
    case Type::Kind::kState:
      return str("state<", tensor_type_text(type), ">");
    case Type::Kind::kList:
      return str("list<", tensor_type_text(type), ", ", type.list_length < 0 ? "?" : str(type.list_length), ">");
    case Type::Kind::kDictionary:
      return str("dict<", type.dtype, ", fp64>");
    default:
      return tensor_type_text(type);
  }
}

Tensor parse_constant(Lexer& lexer, WeightFiles& weights) {
  const Token start = lexer.peek();
  const Type type = parse_type(lexer);
  lexer.expect("(");
  Tensor contents = lexer.at(start, [&] { return parse_contents(lexer, type, weights); });
  lexer.expect(")");
  return contents;
}

void append_constant(const Tensor& tensor, int64_t most_elements, std::string& text) {
  text += tensor_type_text({tensor.dtype(), tensor.shape()}) + '(';
  if (int64_t next = 0; tensor.count() > 0 && tensor.count() <= most_elements) {
    append_axis(tensor, 0, next, text);
  } else {
    text += tensor.count() == 0 ? "[]" : "...";
  }
  text += ')';
}

Literal parse_literal(Lexer& lexer) { return parse_any(lexer, 0); }

double number_value(const Lexer& lexer, const Token& token) {
  std::string_view digits = token.text;
  const bool is_negative = digits.starts_with('-');
  if (is_negative || digits.starts_with('+')) digits.remove_prefix(1);
  const bool is_hexadecimal = digits.starts_with("0x") || digits.starts_with("0X");
  const std::optional<double> value =
      is_hexadecimal ? parsed<double>(digits.substr(2), std::chars_format::hex) : parsed<double>(digits);
  if (!value || std::signbit(*value)) throw lexer.unexpected(token, "a number");
  return is_negative ? -*value : *value;
}

std::string number_text(double value, DType dtype) {
  if (dtype == kBool) return value != 0 ? "true" : "false";
  if (is_integer(dtype)) return printed(static_cast<int64_t>(value));
  const auto reads_back = [&](const std::string& text) {
    return round_to(parsed<double>(text).value_or(0), dtype) == value;
  };
  // A whole fp16 number is shown exactly: 2048, not 2.05e+03.
  for (int digits = 3; dtype == kFp16 && value != std::trunc(value) && digits <= 5; ++digits) {
    if (std::string text = printed(value, std::chars_format::general, digits); reads_back(text)) return text;
  }
  if (dtype == kFp32) {
    if (std::string text = printed(static_cast<float>(value)); reads_back(text)) return text;
  }
  return printed(value);
}

Opset opset_from_tag(std::string_view tag) {
  for (const Opset opset : kOpsets) {
    if (tag == opset_tag(opset) || tag == str("ios", static_cast<int>(opset))) return opset;
  }
  return opset_from_package_name(tag);
}

std::string opset_tag(Opset opset) { return str("ios", opset == kIos26 ? 19 : static_cast<int>(opset)); }

}  // namespace milrun
