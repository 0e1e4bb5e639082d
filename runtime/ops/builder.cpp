#include "runtime/ops/builder.h"

#include "base/error.h"
#include "runtime/ops/check.h"

namespace milrun {
namespace {

Feature plain_feature(const Value& value) {
  Feature feature{.name = value.name, .dtype = value.type.dtype};
  if (value.type.kind == Type::Kind::kDictionary) feature.kind = Feature::Kind::kDictionary;
  if (value.type.has_static_shape()) feature.shape = value.type.shape;
  return feature;
}

}  // namespace

ValueId Builder::input(std::string name, DType dtype, const Shape& shape) {
  function_.body.inputs.push_back(function_.add_value({.name = std::move(name), .type = {dtype, shape}}));
  return function_.body.inputs.back();
}

ValueId Builder::constant(Tensor value, std::string name) {
  const Type type{value.dtype(), value.shape()};
  return function_.add_value({std::move(name), type, std::move(value)});
}

std::vector<ValueId> Builder::multi_op(std::string type, std::vector<Argument> arguments, std::string name) {
  const auto index = static_cast<int>(function_.body.operations.size());
  if (name.empty()) name = str(type, "_", index);
  Operation op{.type = std::move(type), .name = name, .opset = function_.opset, .arguments = std::move(arguments)};
  op.index = index;
  for (const Type& result : infer_result_types(function_, op)) {
    op.results.push_back(function_.add_value({op.results.empty() ? name : str(name, "_", op.results.size()), result}));
  }
  return function_.body.operations.emplace_back(std::move(op)).results;
}

Program Builder::finish(std::vector<ValueId> outputs) && {
  function_.body.outputs = std::move(outputs);
  function_.interface = plain_interface(function_);
  check(function_);
  Program program;
  program.functions.push_back(std::move(function_));
  return program;
}

Interface plain_interface(const Function& function) {
  Interface interface;
  for (const ValueId id : function.body.inputs) {
    const bool is_state = function[id].type.kind == Type::Kind::kState;
    (is_state ? interface.states : interface.inputs).push_back(plain_feature(function[id]));
  }
  for (const ValueId id : function.body.outputs) interface.outputs.push_back(plain_feature(function[id]));
  return interface;
}

}  // namespace milrun
