#include "runtime/io/json_text.h"
#include "runtime/io/mil_text.h"
#include "runtime/io/naming.h"
#include "runtime/io/text/attributes.h"
#include "runtime/ir/mapping.h"

namespace milrun {
namespace {

std::string name_text(std::string_view name) { return is_plain_name(name) ? std::string(name) : quote(name); }

class FunctionPrinter {
 public:
  FunctionPrinter(const Function& function, const PrintOptions& options, std::string& text)
      : function_(with_unique_names(function)), options_(options), text_(text) {}

  void print() {
    // In the interface's order, which is all that a text has to go by.
    std::vector<ValueId> inputs;
    for (const auto* features : {&function_.interface.inputs, &function_.interface.states}) {
      for (const Feature& feature : *features) {
        const auto is_it = [&](ValueId id) { return function_[id].name == feature.name; };
        std::ranges::copy_if(function_.body.inputs, std::back_inserter(inputs), is_it);
      }
    }
    start_line(1);
    text_ += str("func ", name_text(function_.name), '<', opset_tag(function_.opset), ">(", variables(inputs), ')',
                 attributes_text(function_), " {");
    for_each_statement(
        function_, [&](ValueId id) { print_constant(id); }, [&](const Operation& op) { print_operation(op, 2); });
    print_end(function_.body, 1);
    text_ += ';';
  }

 private:
  void start_line(int depth) { text_.append(1, '\n').append(4 * static_cast<size_t>(depth), ' '); }

  std::string variables(const std::vector<ValueId>& ids) const {
    std::vector<std::string> parts;
    for (const ValueId id : ids) parts.push_back(type_text(function_[id].type) + ' ' + name_text(function_[id].name));
    return join(parts);
  }

  void print_end(const Block& block, int depth) {
    std::vector<std::string> names;
    for (const ValueId id : block.outputs) names.push_back(name_text(function_[id].name));
    start_line(depth);
    text_ += str("} -> (", join(names), ')');
  }

  void print_constant(ValueId id) {
    start_line(2);
    text_ += variables({id}) + " = const()[val = ";
    append_constant(function_[id].constant, options_.most_elements, text_);
    text_ += "];";
  }

  // By name, since their order in a package is arbitrary.
  void print_arguments(std::vector<Argument> arguments) {
    std::ranges::stable_sort(arguments, {}, &Argument::name);
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool is_first = i == 0 || arguments[i - 1].name != arguments[i].name;
      const bool is_last = i + 1 == arguments.size() || arguments[i + 1].name != arguments[i].name;
      if (i > 0) text_ += ", ";
      if (is_first) text_ += name_text(arguments[i].name) + (is_last ? " = " : " = (");
      if (const Value& value = function_[arguments[i].value]; value.name.empty()) {
        append_constant(value.constant, options_.most_elements, text_);
      } else {
        text_ += name_text(value.name);
      }
      if (is_last && !is_first) text_ += ')';
    }
  }

  void print_operation(const Operation& op, int depth) {
    start_line(depth);
    if (!op.results.empty()) text_ += variables(op.results) + " = ";
    text_ += name_text(op.type) + '(';
    print_arguments(op.arguments);
    text_ += ')';
    std::vector<std::string> attributes;
    if (!op.name.empty()) attributes.push_back("name = string(" + quote(op.name) + ')');
    if (op.opset != function_.opset) attributes.push_back("opset = string(" + quote(opset_tag(op.opset)) + ')');
    if (!attributes.empty()) text_ += '[' + join(attributes) + ']';
    for (const Block& block : op.blocks) {
      start_line(depth + 1);
      text_ += '(' + variables(block.inputs) + ") {";
      for (const Operation& nested : block.operations) print_operation(nested, depth + 2);
      print_end(block, depth + 1);
    }
    text_ += ';';
  }

  Function function_;
  const PrintOptions& options_;
  std::string& text_;
};

}  // namespace

std::string print_program(const Program& program, const PrintOptions& options) {
  std::string text = "program(1.3)\n";
  if (program.default_function != "main")
    text += "[DefaultFunction = string(" + quote(program.default_function) + ")]\n";
  text += '{';
  for (const Function& function : program.functions)
    MappedWeights(function).while_unchanged([&] { FunctionPrinter(function, options, text).print(); });
  text += "\n}\n";
  return text;
}

}  // namespace milrun
