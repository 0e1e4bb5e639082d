#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/ir/program.h"

// The table of kernel calls that milrun_bench times and that the tests check.
namespace milrun::bench {

// Every row is built around a square matrix of this side. No vector width divides the ragged one, which is not timed.
enum class Size : uint16_t { kRagged = 77, kSmall = 64, kLarge = 1024 };

struct RowArgument {
  RowArgument(const char* parameter, Tensor tensor) : name(parameter), value(std::move(tensor)) {}
  RowArgument(const char* parameter, int integer) : RowArgument(parameter, Tensor::scalar(kInt32, integer)) {}
  RowArgument(const char* parameter, double real) : RowArgument(parameter, Tensor::scalar(kFp32, real)) {}
  RowArgument(const char* parameter, bool flag) : RowArgument(parameter, Tensor::scalar(kBool, flag ? 1 : 0)) {}
  RowArgument(const char* parameter, const char* text) : RowArgument(parameter, Tensor::of_strings({}, {text})) {}

  std::string name;
  Tensor value;
};

// A row as a program of one op. Data arguments are its inputs, and the rest are constants.
struct RowCall {
  std::shared_ptr<const Program> program;
  Features inputs;
  std::vector<RowArgument> arguments;
  int64_t multiply_adds = 0;  // Of a product, as it is defined. 0 for other ops.
};

struct Row {
  std::string family;
  std::string name;
  std::string op;
  std::function<std::vector<RowArgument>(int64_t side)> arguments;
  // Arguments that are constants although MIL would let them be computed.
  std::vector<std::string> constants;

  RowCall call(Size size) const;
};

const std::vector<Row>& rows();

}  // namespace milrun::bench
