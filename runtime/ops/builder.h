#pragma once

#include <string>
#include <vector>

#include "runtime/ir/program.h"

namespace milrun {

// Builds a function op by op, inferring the types of the results.
class Builder {
 public:
  explicit Builder(Opset opset = kIos18) { function_.opset = opset; }

  const Function& function() const { return function_; }

  ValueId input(std::string name, DType dtype, const Shape& shape);
  ValueId constant(Tensor value, std::string name = {});
  ValueId integer(int value) { return constant(Tensor::scalar(kInt32, value)); }
  ValueId integers(const std::vector<double>& values) {
    return constant(Tensor::of(kInt32, {std::ssize(values)}, values));
  }
  ValueId flag(bool value) { return constant(Tensor::scalar(kBool, value ? 1 : 0)); }
  ValueId text(std::string value) { return constant(Tensor::of_strings({}, {std::move(value)})); }

  // The results are called `name`, `name_1` and so on; without a name, after the op and its position.
  std::vector<ValueId> multi_op(std::string type, std::vector<Argument> arguments, std::string name = {});
  ValueId op(std::string type, std::vector<Argument> arguments, std::string name = {}) {
    return multi_op(std::move(type), std::move(arguments), std::move(name)).front();
  }

  // Returns the checked program, with an interface that mirrors its inputs and outputs.
  Program finish(std::vector<ValueId> outputs) &&;

 private:
  Function function_;
};

// The interface that a function has when no description says more: plain arrays of the declared types.
Interface plain_interface(const Function& function);

}  // namespace milrun
