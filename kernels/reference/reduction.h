#pragma once

#include <functional>
#include <span>

#include "kernels/geometry.h"
#include "kernels/reference/array.h"
#include "kernels/reference/scalar.h"

// A group is the elements of a tensor that differ only along some axes, in row-major order.
namespace milrun::ref {

using Values = std::span<const double>;

// y has one element for each group of x. Groups may be empty.
void reduce(In x, AxisSet axes, const std::function<double(Values)>& function, Out y);
// y is x with each group changed in place.
void map_groups(In x, AxisSet axes, const std::function<void(std::span<double>)>& change, Out y);
// Whether some group passes the test. False for an empty tensor.
bool any_group(In x, AxisSet axes, const std::function<bool(Values)>& test);

double sum(Values values, Arithmetic arithmetic = {});
double sum_of_magnitudes(Values values, Arithmetic arithmetic = {});
double sum_of_squares(Values values, Arithmetic arithmetic = {});
double product(Values values, Arithmetic arithmetic = {});
double mean(Values values);
double log_sum_exp(Values values);
// NaN if any value is; an infinity if there are none.
double largest(Values values);
double smallest(Values values);
// The first place that holds `value`, which may be NaN.
int64_t position_of(double value, Values values);

void softmax(std::span<double> values);

struct Scan {
  bool exclusive = false;  // Each sum leaves its own element out.
  bool reverse = false;
};
void cumsum(std::span<double> values, Scan scan, Arithmetic arithmetic);

}  // namespace milrun::ref
