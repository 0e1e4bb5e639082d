#include "runtime/io/wire/writer.h"

#include "runtime/io/assembler.h"
#include "runtime/io/naming.h"
#include "runtime/io/wire/description.h"
#include "runtime/io/wire/values.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

// The opset that last defined the op, as seen from `opset`.
Opset version_in(const Operation& op, Opset opset) {
  const OpDef* def = find_op(op.type);
  require(def != nullptr, "MIL has no op '", op.type, "'");
  const auto later = std::ranges::upper_bound(def->versions, opset);
  return later == def->versions.begin() ? opset : *std::prev(later);
}

bool is_list_argument(const Operation& op, const std::string& parameter) {
  if (op.type == "custom_layer")
    return parameter == "input_order" || parameter == "parameters" || parameter == "weights";
  return op.type == "classify" && parameter == "classes";
}

class FunctionWriter {
 public:
  FunctionWriter(const Function& function, WeightWriter& weights) : function_(function), weights_(weights) {}

  void write(wire::Function& message) {
    message.set_opset(package_name(function_.opset));
    for (const ValueId id : function_.body.inputs) write_variable(id, *message.add_inputs());
    wire::Function::BlockEntry& entry = *message.add_blocks();
    entry.set_opset(message.opset());
    wire::Block& body = *entry.mutable_block();
    for_each_statement(
        function_, [&](ValueId id) { write_constant(id, *body.add_operations()); },
        [&](const Operation& op) { write_operation(op, *body.add_operations()); });
    for (const ValueId id : function_.body.outputs) body.add_outputs(function_[id].name);
  }

 private:
  static wire::Value& add_attribute(wire::Operation& op, const std::string& name) {
    wire::Operation::AttributeEntry& attribute = *op.add_attributes();
    attribute.set_name(name);
    return *attribute.mutable_value();
  }

  void write_variable(ValueId id, wire::Variable& message) const {
    message.set_name(function_[id].name);
    encode_type(function_[id].type, *message.mutable_type());
  }

  // As coremltools decides it.
  bool goes_to_blob(const Tensor& tensor) const {
    const bool is_wide_integer = is_integer(tensor.dtype()) && bit_width(tensor.dtype()) > 8;
    return tensor.count() >= 10 && WeightWriter::can_store(tensor.dtype()) &&
           (!is_wide_integer || function_.opset >= kIos18);
  }

  void write_value(const Tensor& tensor, wire::Value& message) {
    if (!goes_to_blob(tensor)) return encode_immediate(tensor, message);
    encode_type({tensor.dtype(), tensor.shape()}, *message.mutable_type());
    message.mutable_blob()->set_file(str("@model_path/", kWeightFile));
    message.mutable_blob()->set_offset(weights_.add(tensor));
  }

  void write_constant(ValueId id, wire::Operation& message) {
    message.set_type("const");
    write_variable(id, *message.add_outputs());
    encode_immediate(Tensor::of_strings({}, {function_[id].name}), add_attribute(message, "name"));
    write_value(function_[id].constant, add_attribute(message, "val"));
  }

  void write_argument(const Operation& op, const Argument& argument, wire::Operation& message) {
    const Value& value = function_[argument.value];
    const bool is_list = value.constant.defined() && is_list_argument(op, argument.name);
    const auto write_inline = [&](wire::Value& target) {
      is_list ? encode_as_list(value.constant, target) : write_value(value.constant, target);
    };
    const bool is_attribute = op.type == "custom_layer"
                                  ? argument.name != "x" && value.name.empty()
                                  : has_attribute_arguments(op.type) && version_in(op, op.opset) < kIos18;
    if (is_attribute && value.constant.defined()) return write_inline(add_attribute(message, argument.name));
    if (message.inputs().empty() || message.inputs().rbegin()->parameter() != argument.name) {
      message.add_inputs()->set_parameter(argument.name);
    }
    wire::Operation::Binding& item = *message.mutable_inputs()->rbegin()->mutable_bindings()->add_items();
    value.name.empty() || is_list ? write_inline(*item.mutable_value()) : item.set_name(value.name);
  }

  void write_operation(const Operation& op, wire::Operation& message) {
    require(version_in(op, op.opset) == version_in(op, function_.opset), describe(function_, op),
            " comes from a pipeline stage with an older opset, and cannot be saved in one program with ",
            function_.opset, " ops");
    message.set_type(op.type);
    for (const Argument& argument : op.arguments) write_argument(op, argument, message);
    for (const ValueId id : op.results) write_variable(id, *message.add_outputs());
    for (const Block& block : op.blocks) write_block(block, *message.add_blocks());
    const std::string& name = op.name.empty() ? function_.label(op) : op.name;
    encode_immediate(Tensor::of_strings({}, {name}), add_attribute(message, "name"));
  }

  void write_block(const Block& block, wire::Block& message) {
    for (const ValueId id : block.inputs) write_variable(id, *message.add_inputs());
    for (const Operation& op : block.operations) write_operation(op, *message.add_operations());
    for (const ValueId id : block.outputs) message.add_outputs(function_[id].name);
  }

  const Function& function_;
  WeightWriter& weights_;
};

}  // namespace

std::string encode_model_file(const Program& program, WeightWriter& weights) {
  wire::Model model;
  Program named{.default_function = program.default_function};
  Opset newest = kIos15;
  model.mutable_program()->set_version(1);
  for (const Function& original : program.functions) {
    Function& function = named.functions.emplace_back(with_unique_names(original));
    for (size_t i = 0; i < function.body.outputs.size(); ++i) {
      function.interface.outputs[i].name = function[function.body.outputs[i]].name;
    }
    wire::Program::FunctionEntry& entry = *model.mutable_program()->add_functions();
    entry.set_name(function.name);
    FunctionWriter(function, weights).write(*entry.mutable_function());
    newest = std::max(newest, function.opset);
  }
  encode_description(named, *model.mutable_description());
  if (!model.description().functions().empty()) newest = std::max(newest, kIos18);
  model.set_specification_version(specification_version(newest));
  require(model.ByteSizeLong() < INT_MAX, "the program is larger than the 2 GB that a Core ML model file can be");
  return model.SerializeAsString();
}

}  // namespace milrun
