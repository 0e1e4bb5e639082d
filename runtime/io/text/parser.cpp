#include "runtime/io/text/parser.h"

#include <utility>

#include "runtime/io/assembler.h"
#include "runtime/io/binding.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/mil_text.h"
#include "runtime/io/text/attributes.h"
#include "runtime/ops/builder.h"

namespace milrun {
namespace {

// Calls `attribute(name)` before each value of an attribute list, if there is one.
void parse_attributes(Lexer& lexer, const std::function<void(const std::string&)>& attribute) {
  if (!lexer.accept("[")) return;
  lexer.list_until("]", [&] {
    const Token start = lexer.peek();
    const std::string name = lexer.take_name("the name of an attribute");
    lexer.expect("=");
    lexer.at(start, [&] { attribute(name); });
  });
}

std::string parse_string(Lexer& lexer) { return lexer.string_value(parse_literal(lexer).token); }

class FunctionParser {
 public:
  FunctionParser(Lexer& lexer, Function& function, WeightFiles& weights)
      : lexer_(lexer), function_(function), assembler_(function), weights_(weights) {}

  // Leaves in `Function::interface` what the text implies.
  void parse() {
    lexer_.expect("func");
    function_.name = lexer_.take_name("the name of a function");
    lexer_.expect("<");
    const Token tag = lexer_.peek();
    function_.opset = lexer_.at(tag, [&] { return opset_from_tag(lexer_.take_name("an opset, such as ios17")); });
    lexer_.expect(">");
    parse_inputs(function_.body);
    std::vector<std::pair<std::string, Literal>> attributes;
    parse_attributes(lexer_, [&](const std::string& name) { attributes.emplace_back(name, parse_literal(lexer_)); });
    parse_body(function_.body);
    lexer_.accept(";");
    function_.interface = plain_interface(function_);
    for (const auto& [name, value] : attributes) apply_attribute(lexer_, name, value, function_.interface);
  }

 private:
  struct Variable {
    Token token;
    Value value;
  };

  Variable parse_variable() {
    const Type type = parse_type(lexer_);
    const Token token = lexer_.peek();
    return {token, {lexer_.take_name("a name"), type}};
  }

  ValueId define(const Variable& variable) {
    return lexer_.at(variable.token, [&] { return assembler_.define(variable.value); });
  }

  ValueId parse_use() {
    return lexer_.at(Token(lexer_.peek()), [&] { return assembler_.find(lexer_.take_name("the name of a value")); });
  }

  void parse_inputs(Block& block) {
    lexer_.expect("(");
    lexer_.list_until(")", [&] { block.inputs.push_back(define(parse_variable())); });
  }

  void parse_body(Block& block) {
    lexer_.expect("{");
    while (!lexer_.accept("}")) parse_statement(block);
    lexer_.expect("->");
    lexer_.expect("(");
    lexer_.list_until(")", [&] { block.outputs.push_back(parse_use()); });
  }

  // No word is reserved, so only what follows tells a type from a name.
  ValueId parse_operand() {
    const std::string_view after = lexer_.peek_second().text;
    return after == "(" || after == "<" ? assembler_.inline_constant(parse_constant(lexer_, weights_)) : parse_use();
  }

  void parse_argument(Operation& op) {
    const Token start = lexer_.peek();
    const std::string parameter = lexer_.take_name("the name of an argument");
    lexer_.expect("=");
    std::vector<ValueId> values;
    if (lexer_.accept("(")) {
      lexer_.list_until(")", [&] { values.push_back(parse_operand()); });
    } else {
      values.push_back(parse_operand());
    }
    lexer_.at(start, [&] { add_arguments(op, parameter, values); });
  }

  // Returns the value of a `const`.
  Tensor parse_operation_attributes(Operation& op) {
    Tensor value;
    parse_attributes(lexer_, [&](const std::string& name) {
      if (name == "name") {
        op.name = parse_string(lexer_);
      } else if (name == "opset") {
        op.opset = opset_from_tag(parse_string(lexer_));
      } else if (name == "val" && op.type == "const") {
        value = parse_constant(lexer_, weights_);
      } else if (has_attribute_arguments(op.type)) {
        add_arguments(op, name, {assembler_.inline_constant(parse_constant(lexer_, weights_))});
      } else {
        parse_literal(lexer_);
      }
    });
    return value;
  }

  // A block may have a label, which means nothing.
  void parse_blocks(Operation& op) {
    while (lexer_.is_at("(") || (lexer_.peek().text.starts_with("block") && lexer_.peek_second().text == "(")) {
      lexer_.at(Token(lexer_.peek()), [&] {
        if (!lexer_.is_at("(")) lexer_.take();
        const Assembler::Scope scope(assembler_);
        parse_inputs(op.blocks.emplace_back());
        parse_body(op.blocks.back());
      });
      lexer_.accept(",");
    }
  }

  void parse_statement(Block& block) {
    std::vector<Variable> results;
    if (lexer_.peek_second().text != "(") lexer_.list_until("=", [&] { results.push_back(parse_variable()); });
    const Token start = lexer_.peek();
    Operation op{.type = lexer_.take_name("the name of an op"), .opset = function_.opset};
    lexer_.expect("(");
    lexer_.list_until(")", [&] { parse_argument(op); });
    const Tensor value = parse_operation_attributes(op);
    parse_blocks(op);
    lexer_.expect(";");
    if (op.type != "const") {
      for (const Variable& result : results) op.results.push_back(define(result));
      block.operations.push_back(std::move(op));
      return;
    }
    if (!value.defined() || results.size() != 1)
      throw lexer_.error_at(start, "a const has one result and the attribute val");
    lexer_.at(results[0].token, [&] { assembler_.define_constant(results[0].value, value); });
  }

  Lexer& lexer_;
  Function& function_;
  Assembler assembler_;
  WeightFiles& weights_;
};

}  // namespace

bool starts_like_program(std::string_view contents) { return Lexer(contents).is_at("program"); }

Program read_mil_text(std::string_view text, WeightFiles& weights, const Descriptions& descriptions) {
  if (kind_of(text) != FileKind::kUnknown) throw Error(wrong_kind(text, "a MIL text"));
  Lexer lexer(text);
  // What was found is not shown: a link may have led to a file that is none of the model's business.
  if (!lexer.accept("program")) throw lexer.error_at(lexer.peek(), "a MIL text starts with 'program'");
  lexer.expect("(");
  number_value(lexer, lexer.take());
  lexer.expect(")");
  std::string default_function = descriptions.default_function;
  parse_attributes(lexer, [&](const std::string& name) {
    const Literal value = parse_literal(lexer);
    if (name == "DefaultFunction") default_function = lexer.string_value(value.token);
  });
  Program program;
  lexer.expect("{");
  while (!lexer.accept("}")) FunctionParser(lexer, program.functions.emplace_back(), weights).parse();
  if (lexer.peek().kind != Token::Kind::kEnd) throw lexer.unexpected(lexer.peek(), "the end of the text");

  for (Function& function : program.functions) {
    Interface described = descriptions.interface_of(function.name);
    bind_and_check(function, described.outputs.empty() ? function.interface : described);
  }
  choose_default_function(program, default_function);
  return program;
}

std::shared_ptr<const Program> parse_program(std::string_view text) {
  const Container nothing;
  WeightFiles weights(nothing, "");
  return std::make_shared<const Program>(read_mil_text(text, weights));
}

}  // namespace milrun
