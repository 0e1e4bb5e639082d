#include "runtime/io/assembler.h"

#include <cstring>
#include <ranges>

#include "base/error.h"
#include "base/limits.h"

namespace milrun {

Assembler::Scope::Scope(Assembler& assembler) : assembler_(assembler) {
  require_nesting(static_cast<int>(assembler.scopes_.size()), "blocks");
  assembler.scopes_.emplace_back();
}

ValueId Assembler::define(Value value) {
  require(!value.name.empty(), "a value has no name");
  if (value.type.shape) {
    Shape smallest = *value.type.shape;
    std::ranges::replace(smallest, kUnknownSize, 1);
    smallest.checked_count();
  }
  const auto id = static_cast<ValueId>(function_.values.size());
  require(scopes_.back().emplace(value.name, id).second, "'", value.name, "' is defined twice");
  return function_.add_value(std::move(value));
}

void Assembler::define_constant(const Value& declared, Tensor contents) {
  const Type type{contents.dtype(), contents.shape()};
  const bool fits = declared.type.is_tensor() ? declared.type.admits(contents.shape())
                                              : declared.type.kind == Type::Kind::kList && contents.rank() == 1;
  require(fits && declared.type.dtype == type.dtype, "constant '", declared.name, "' is declared ", declared.type,
          ", but its value is ", type);
  define({declared.name, type, std::move(contents)});
}

ValueId Assembler::inline_constant(Tensor contents) {
  const Type type{contents.dtype(), contents.shape()};
  return function_.add_value({.type = type, .constant = std::move(contents)});
}

ValueId Assembler::find(const std::string& name) const {
  for (const auto& scope : std::views::reverse(scopes_)) {
    if (const auto found = scope.find(name); found != scope.end()) return found->second;
  }
  throw Error("'", name, "' is used, but nothing before that defines it");
}

void add_arguments(Operation& op, const std::string& parameter, const std::vector<ValueId>& values) {
  require(op.find_argument(parameter) < 0, "argument ", parameter, " is given twice");
  for (const ValueId value : values) op.arguments.push_back({parameter, value});
}

bool has_attribute_arguments(std::string_view op_type) {
  return op_type.starts_with("constexpr_") || op_type == "custom_layer";
}

Tensor join_scalars(DType dtype, const std::vector<Tensor>& scalars) {
  for (const Tensor& scalar : scalars) {
    require(scalar.dtype() == dtype && scalar.count() == 1, "a constant list of ", dtype, " scalars holds ",
            scalar.dtype(), scalar.shape());
  }
  const Shape shape{std::ssize(scalars)};
  if (dtype == kString) {
    std::vector<std::string> strings;
    for (const Tensor& scalar : scalars) strings.push_back(scalar.strings().front());
    return Tensor::of_strings(shape, std::move(strings));
  }
  require(bit_width(dtype) >= 8, "a list cannot hold ", dtype);
  Tensor vector(dtype, shape);
  // Bytes are copied, because a double cannot hold every int64 label.
  for (size_t i = 0, width = byte_size(dtype, 1); i < scalars.size(); ++i) {
    std::memcpy(static_cast<char*>(vector.mutable_data()) + i * width, scalars[i].data(), width);
  }
  return vector;
}

}  // namespace milrun
