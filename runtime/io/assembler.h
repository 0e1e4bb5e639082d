#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/ir/program.h"

namespace milrun {

// Turns the names of a file, protobuf or text, into the values of one function. Whatever the file says, every id that
// it gives out is defined before its use and visible there, every constant is of its declared type, and the size of
// every declared shape can be computed.
class Assembler {
 public:
  // While one of these lasts, new names belong to a block of their own, where they may shadow outer ones.
  class Scope {
   public:
    explicit Scope(Assembler& assembler);
    ~Scope() { assembler_.scopes_.pop_back(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Assembler& assembler_;
  };

  explicit Assembler(Function& function) : function_(function), scopes_(1) {}

  const Function& function() const { return function_; }

  ValueId define(Value value);
  // The result of a `const` op.
  void define_constant(const Value& declared, Tensor contents);
  ValueId inline_constant(Tensor contents);
  ValueId find(const std::string& name) const;

 private:
  Function& function_;
  std::vector<std::unordered_map<std::string, ValueId>> scopes_;
};

// Gives `op` all the values of one parameter, which it must not have yet.
void add_arguments(Operation& op, const std::string& parameter, const std::vector<ValueId>& values);

// Whether the op's attributes, but for `name`, are arguments too.
bool has_attribute_arguments(std::string_view op_type);

// The scalars of an inline list, as one vector.
Tensor join_scalars(DType dtype, const std::vector<Tensor>& scalars);

}  // namespace milrun
