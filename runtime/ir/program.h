#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/ir/declaration.h"
#include "runtime/ir/tensor.h"
#include "runtime/ir/type.h"

namespace milrun {

struct OpDef;
struct Operation;

// An index into `Function::values`.
using ValueId = int32_t;

struct Value {
  std::string name;  // Empty for a constant written inline.
  Type type;
  // Defined for a constant, in its stored dtype. `const` ops are not kept as operations: they are these values. The
  // scalars of an inline list are one vector.
  Tensor constant;
};

// A variadic parameter has several of these under one name, next to each other and in order.
struct Argument {
  std::string name;
  ValueId value;
};

struct Block {
  std::vector<ValueId> inputs;
  std::vector<Operation> operations;
  std::vector<ValueId> outputs;
};

struct Operation {
  std::string type;
  // The operation's `name` attribute, which is what an `op_selector` sees. It may be empty or differ from the results'
  // names, so reports key on those.
  std::string name;
  // Kept here because the stages of a pipeline, joined into one function, may differ.
  Opset opset = kIos15;
  // As written, whether as inputs or as attributes, and with no defaults filled in.
  std::vector<Argument> arguments;
  std::vector<ValueId> results;
  std::vector<Block> blocks;

  // Set by `check`.
  const OpDef* def = nullptr;
  int index = -1;  // In the function's text order, nested blocks included.

  // The position in `arguments` of the parameter's `nth` value, or -1.
  int find_argument(std::string_view parameter, int nth = 0) const;
};

struct Function {
  std::string name = "main";
  Opset opset = kIos15;
  std::vector<Value> values;
  // Its inputs are the interface's inputs and states, matched by name; its outputs are the interface's, by position.
  Block body;
  Interface interface;
  int operation_count = 0;  // Set by `check`.

  const Value& operator[](ValueId id) const { return values[id]; }
  ValueId add_value(Value value);
  // The name by which reports know an operation: that of its first result.
  const std::string& label(const Operation& op) const {
    return op.results.empty() ? op.name : values[op.results[0]].name;
  }
};

// Whatever a model file holds. The stages of a pipeline are joined into one function.
struct Program {
  std::vector<Function> functions;
  std::string default_function = "main";
  // What only a model file says. A text or a compiled model has the version 0, and no declaration.
  int specification_version = 0;
  bool describes_functions = false;
  std::optional<Declaration> declaration;
  // Of a pipeline: each stage as it was read. They are never run, and share their weights with `functions`.
  std::vector<Program> stages;

  bool is_suppression() const { return declaration && declaration->suppression; }

  // An empty name selects the default. An unknown one is an error that lists the known ones.
  const Function& function(std::string_view name = {}) const;
};

// Visits the operations in text order, each before those of its blocks.
template <class BlockType, class Visit>
void for_each_operation(BlockType& block, const Visit& visit) {
  for (auto& op : block.operations) {
    visit(op);
    for (auto& nested : op.blocks) for_each_operation(nested, visit);
  }
}

// By value: the operation that gives it, or null for an input or a constant.
using Producers = std::vector<const Operation*>;
Producers producers_of(const Function& function);

// For messages: `conv 'stem' (function main, op 12, iOS17)`.
std::string describe(const Function& function, const Operation& op);

}  // namespace milrun
