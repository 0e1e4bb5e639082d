#pragma once

#include <string>
#include <vector>

#include "runtime/io/text/lexer.h"
#include "runtime/io/weights.h"
#include "runtime/ir/type.h"

namespace milrun {

// Types and constants in MIL's text form, read and written.

// `tensor<fp16, [1, ?]>`, a bare `fp16` for a scalar, `list<...>`, `state<...>` or `dict<...>`.
Type parse_type(Lexer& lexer);
std::string type_text(const Type& type);

// A type, then its elements or a BLOBFILE in parentheses. A list of scalars becomes one vector.
Tensor parse_constant(Lexer& lexer, WeightFiles& weights);
// Floats get the fewest decimal digits that read back to the same value. Beyond `most_elements` it writes `...`.
void append_constant(const Tensor& tensor, int64_t most_elements, std::string& text);

// The value of an attribute that milrun has no type for: a word, a string, or more of these in any brackets.
struct Literal {
  Token token;
  std::vector<Literal> items;
};
// Reads a typed value, and drops its type.
Literal parse_literal(Lexer& lexer);

double number_value(const Lexer& lexer, const Token& token);
std::string number_text(double value, DType dtype);

// `ios17`. Apple's compiler calls iOS26 `ios19`.
Opset opset_from_tag(std::string_view tag);
std::string opset_tag(Opset opset);

}  // namespace milrun
