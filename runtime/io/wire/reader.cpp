#include "runtime/io/wire/reader.h"

#include "base/limits.h"
#include "runtime/io/assembler.h"
#include "runtime/io/binding.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/wire/description.h"
#include "runtime/io/wire/messages.h"
#include "runtime/io/wire/suppression.h"
#include "runtime/io/wire/values.h"

namespace milrun {
namespace {

Value decode_variable(const wire::Variable& variable) { return {variable.name(), decode_type(variable.type())}; }

class FunctionReader {
 public:
  FunctionReader(Function& function, WeightFiles& weights)
      : function_(function), assembler_(function), weights_(weights) {}

  void read(const wire::Function& message) {
    function_.opset = opset_from_package_name(message.opset());
    const auto body = std::ranges::find(message.blocks(), message.opset(), &wire::Function::BlockEntry::opset);
    require(body != message.blocks().end(), "function ", function_.name, " has no body for ", message.opset());
    function_.body = read_block(message.inputs(), body->block());
  }

 private:
  Block read_block(const google::protobuf::RepeatedPtrField<wire::Variable>& inputs, const wire::Block& message) {
    Block block;
    for (const wire::Variable& input : inputs) block.inputs.push_back(assembler_.define(decode_variable(input)));
    for (const wire::Operation& op : message.operations()) {
      if (op.type() == "const") {
        at(op, [&] { read_constant(op); });
      } else {
        block.operations.push_back(read_operation(op));
      }
    }
    for (const std::string& output : message.outputs()) block.outputs.push_back(assembler_.find(output));
    return block;
  }

  template <class Work>
  static void at(const wire::Operation& op, const Work& work) {
    within(op.type() + " '" + (op.outputs().empty() ? "" : op.outputs(0).name()) + "'", work);
  }

  void read_constant(const wire::Operation& message) {
    const auto value = std::ranges::find(message.attributes(), "val", &wire::Operation::AttributeEntry::name);
    require(value != message.attributes().end() && message.outputs_size() == 1, "it must have a value and one result");
    assembler_.define_constant(decode_variable(message.outputs(0)), decode_constant(value->value(), weights_));
  }

  Operation read_operation(const wire::Operation& message) {
    Operation op{.type = message.type(), .opset = function_.opset};
    at(message, [&] { read_arguments(message, op); });
    for (const wire::Block& block : message.blocks()) {
      const Assembler::Scope scope(assembler_);
      op.blocks.push_back(read_block(block.inputs(), block));
    }
    at(message, [&] {
      for (const wire::Variable& result : message.outputs())
        op.results.push_back(assembler_.define(decode_variable(result)));
    });
    return op;
  }

  void read_arguments(const wire::Operation& message, Operation& op) {
    for (const wire::Operation::InputEntry& input : message.inputs()) {
      std::vector<ValueId> values;
      for (const wire::Operation::Binding& item : input.bindings().items()) {
        values.push_back(item.has_value() ? read_inline(item.value()) : assembler_.find(item.name()));
      }
      add_arguments(op, input.parameter(), values);
    }
    for (const wire::Operation::AttributeEntry& attribute : message.attributes()) {
      if (attribute.name() == "name") {
        const auto& strings = attribute.value().immediate().tensor().strings().values();
        if (!strings.empty()) op.name = strings[0];
      } else if (has_attribute_arguments(op.type)) {
        add_arguments(op, attribute.name(), {read_inline(attribute.value())});
      }
    }
  }

  ValueId read_inline(const wire::Value& value) { return assembler_.inline_constant(decode_constant(value, weights_)); }

  Function& function_;
  Assembler assembler_;
  WeightFiles& weights_;
};

Program read_program(const wire::Model& model, WeightFiles& weights) {
  Program program{.describes_functions = !model.description().functions().empty()};
  for (const wire::Program::FunctionEntry& entry : model.program().functions()) {
    Function& function = program.functions.emplace_back(Function{.name = entry.name()});
    FunctionReader(function, weights).read(entry.function());
    bind_and_check(function, decode_interface(model.description(), function.name));
  }
  choose_default_function(program, model.description().default_function());
  return program;
}

const wire::Pipeline* pipeline_of(const wire::Model& model) {
  if (model.has_pipeline_classifier()) return &model.pipeline_classifier().pipeline();
  if (model.has_pipeline_regressor()) return &model.pipeline_regressor().pipeline();
  return model.has_pipeline() ? &model.pipeline() : nullptr;
}

Declaration declaration_of(const wire::Model& model) {
  Declaration declared{.interface = decode_interface(model.description()), .is_updatable = model.is_updatable()};
  for (const wire::Feature& input : model.description().inputs()) {
    if (!input.type().is_optional()) continue;
    declared.optional_inputs.push_back(input.name());
    if (input.type().array().fill_case() != wire::ArrayFeature::FILL_NOT_SET)
      declared.inputs_with_fill.push_back(input.name());
  }
  if (const wire::Pipeline* pipeline = pipeline_of(model))
    declared.stage_names.assign(pipeline->names().begin(), pipeline->names().end());
  if (model.has_suppression()) declared.suppression = decode_suppression(model.suppression(), declared.interface);
  return declared;
}

Program read_model(const wire::Model& model, WeightFiles& weights, const Stage& wanted, int depth) {
  Program program;
  if (const wire::Pipeline* pipeline = pipeline_of(model)) {
    require_nesting(depth + 1, "pipelines");
    std::vector<std::string> names(pipeline->stages_size());
    for (int i = 0; i < std::ssize(names); ++i)
      names[i] = i < pipeline->names_size() ? pipeline->names(i) : str("model", i);
    const auto read = [&](int i, const Stage& part) {
      return read_model(pipeline->stages(i), weights, part, depth + 1);
    };
    if (!wanted.path.empty()) return read_pipeline(names, wanted, read, {});
    program = read_pipeline(names, wanted, read, decode_interface(model.description()));
  } else {
    if (!model.has_program() && !model.has_suppression()) throw Error(why_no_program(model.unknown_fields()));
    require_no_stage(wanted);
    program = model.has_program() ? read_program(model, weights)
                                  : suppression_program(model.suppression(), decode_interface(model.description()));
  }
  program.specification_version = model.specification_version();
  program.declaration = declaration_of(model);
  return program;
}

}  // namespace

Program read_model_file(std::string_view contents, WeightFiles& weights, const Stage& stage) {
  if (kind_of(contents) != FileKind::kUnknown) throw Error(wrong_kind(contents, "a Core ML model"));
  google::protobuf::Arena arena;
  wire::Model& model = *google::protobuf::Arena::Create<wire::Model>(&arena);
  if (!parse_message(contents, model)) throw Error(why_no_program(contents));
  return read_model(model, weights, stage, 0);
}

}  // namespace milrun
