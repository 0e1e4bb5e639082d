#pragma once

#include <gmock/gmock.h>

#include <limits>
#include <string>
#include <vector>

#include "runtime/session/plan.h"
#include "tests/support/expect.h"

// One-op programs:
//   EXPECT_THAT(op("mod", {{"x", i32({-7, 7})}, {"y", 2}}), Gives(i32({-1, 1})));
//   EXPECT_THAT(op("softmax", {{"x", f32({1})}, {"axis", 3}}), Refuses("axis 3"));
namespace milrun::testing {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Without a shape, a vector.
inline Tensor vector_of(DType dtype, const std::vector<double>& v) { return Tensor::of(dtype, {std::ssize(v)}, v); }
inline Tensor f32(const std::vector<double>& values) { return vector_of(kFp32, values); }
inline Tensor f16(const std::vector<double>& values) { return vector_of(kFp16, values); }
inline Tensor i32(const std::vector<double>& values) { return vector_of(kInt32, values); }
inline Tensor bools(const std::vector<double>& values) { return vector_of(kBool, values); }
inline Tensor f32(const Shape& shape, const std::vector<double>& values) { return Tensor::of(kFp32, shape, values); }
inline Tensor i32(const Shape& shape, const std::vector<double>& values) { return Tensor::of(kInt32, shape, values); }
// 0, 1, 2...
Tensor iota(const Shape& shape, DType dtype = kFp32);

// It becomes a constant if MIL wants one there, and otherwise an input. Repeat the name for a variadic parameter.
struct Arg {
  Arg(const char* parameter, Tensor tensor) : name(parameter), value(std::move(tensor)) {}
  Arg(const char* parameter, bool flag) : Arg(parameter, Tensor::scalar(kBool, flag ? 1 : 0)) {}
  Arg(const char* parameter, int integer) : Arg(parameter, Tensor::scalar(kInt32, integer)) {}
  Arg(const char* parameter, double real) : Arg(parameter, Tensor::scalar(kFp32, real)) {}
  Arg(const char* parameter, const char* text) : Arg(parameter, Tensor::of_strings({}, {text})) {}

  std::string name;
  Tensor value;
};

struct OneOp {
  std::string type;
  std::vector<Arg> arguments;
  Opset opset = kIos18;

  // The same op with these arguments added or replaced.
  OneOp with(const std::vector<Arg>& changes) const;
  // The results, in their declared dtypes and ranks.
  std::vector<Tensor> run(KernelSet kernels) const;
  // What `OpDef::open_behaviour` says about this run.
  std::string warning() const;
  // For `Refuses`.
  void operator()() const { run(KernelSet::kTuned); }
};
std::ostream& operator<<(std::ostream& out, const OneOp& one);

inline OneOp op(std::string type, std::vector<Arg> arguments, Opset opset = kIos18) {
  return {std::move(type), std::move(arguments), opset};
}

// Both kernel sets give these dtypes, shapes and values. Floats may be off by `tolerance` times max(1, |expected|).
// NOLINTBEGIN(readability-identifier-naming): named like GoogleMock's matchers.
::testing::Matcher<const OneOp&> GivesAll(std::vector<Tensor> expected, double tolerance = 1e-6);
::testing::Matcher<const OneOp&> Gives(Tensor expected, double tolerance = 1e-6);
// NOLINTEND(readability-identifier-naming)

}  // namespace milrun::testing
