#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "kernels/reference/scalar.h"
#include "runtime/ops/call.h"

// What the families of arithmetic ops share: common parameters, checks and warnings.
namespace milrun {

// A constant that has the dtype of x, and from iOS17 on either float dtype.
Parameter float_parameter(std::string_view name);

void require_rank(const Call& c, std::string_view name, int lowest, int highest = Shape::kMaxRank);
// These two pass over an absent argument.
void require_shape(const Call& c, std::string_view name, const Shape& expected);
void require_scalars(const Call& c, std::initializer_list<std::string_view> names);

// Wraps if every named argument that is present is int32.
ref::Arithmetic arithmetic_of(const Call& c, std::initializer_list<std::string_view> names);

// The same op, marked as free of rounding.
OpDef exact(OpDef def);
// An op that applies `function` to each element of its one argument, x.
OpDef unary(std::string_view name, DTypeSet dtypes, double (*function)(double));
// An op that applies `function(x, alpha, beta)` to each element, given one or two scalars in that order.
OpDef pointwise(OpDef def, double (*function)(double, double, double));

// The first element that passes the test.
std::optional<double> find_element(const Call& c, std::string_view name, const std::function<bool(double)>& test);
// For `OpDef::open_behaviour`, in the ops that a device was seen to compute at fp32 although they are int32.
std::string int32_beyond_fp32(ref::In values);

}  // namespace milrun
