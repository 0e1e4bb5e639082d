#include "kernels/reference/reduction.h"

#include <limits>
#include <numeric>
#include <vector>

#include "kernels/reference/movement.h"

namespace milrun::ref {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The axes that tell groups apart come first, so that each group is a run of elements.
StridedView by_group(const Shape& shape, AxisSet axes) {
  Shape order;
  for (const bool within : {false, true}) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axes[axis] == within) order.push_back(axis);
    }
  }
  return StridedView::whole(shape).permuted(order);
}

// Calls `visit` on each group of a copy of x, which is not empty, and returns that copy.
std::vector<double> visit_groups(const In& x, AxisSet axes, const std::function<void(std::span<double>)>& visit) {
  int64_t size = 1;
  for (int axis = 0; axis < x.rank(); ++axis) size *= axes[axis] ? x.size(axis) : 1;
  std::vector<double> groups(x.size());
  read_strided(by_group(x.shape(), axes), x, {groups.data(), x.shape()});
  for (auto first = groups.begin(); first != groups.end(); first += size) visit({first, first + size});
  return groups;
}

template <class Step>
double fold(Values values, double start, const Step& step) {
  return std::accumulate(values.begin(), values.end(), start, step);
}

}  // namespace

void reduce(In x, AxisSet axes, const std::function<double(Values)>& function, Out y) {
  if (x.size() == 0) return std::generate(y.begin(), y.end(), [&] { return function({}); });
  visit_groups(x, axes, [&, next = y.begin()](Values values) mutable { *next++ = function(values); });
}

void map_groups(In x, AxisSet axes, const std::function<void(std::span<double>)>& change, Out y) {
  if (x.size() == 0) return;
  write_strided(by_group(x.shape(), axes), y, {visit_groups(x, axes, change).data(), x.shape()}, y);
}

bool any_group(In x, AxisSet axes, const std::function<bool(Values)>& test) {
  bool found = false;
  if (x.size() > 0) visit_groups(x, axes, [&](Values values) { found = found || test(values); });
  return found;
}

double sum(Values values, Arithmetic arithmetic) {
  return fold(values, 0, [=](double total, double x) { return arithmetic.add(total, x); });
}

double sum_of_magnitudes(Values values, Arithmetic arithmetic) {
  return fold(values, 0, [=](double total, double x) { return arithmetic.add(total, std::abs(x)); });
}

double sum_of_squares(Values values, Arithmetic arithmetic) {
  return fold(values, 0, [=](double total, double x) { return arithmetic.add(total, arithmetic.multiply(x, x)); });
}

double product(Values values, Arithmetic arithmetic) {
  return fold(values, 1, [=](double total, double x) { return arithmetic.multiply(total, x); });
}

double mean(Values values) { return sum(values) / static_cast<double>(values.size()); }

double log_sum_exp(Values values) {
  const double peak = largest(values);  // Subtracted so that exp cannot overflow.
  if (!std::isfinite(peak)) return peak;
  return peak + std::log(fold(values, 0, [=](double total, double x) { return total + std::exp(x - peak); }));
}

double largest(Values values) { return fold(values, -kInfinity, maximum); }

double smallest(Values values) { return fold(values, kInfinity, minimum); }

int64_t position_of(double value, Values values) {
  const auto matches = [=](double x) { return x == value || (std::isnan(x) && std::isnan(value)); };
  return std::ranges::find_if(values, matches) - values.begin();
}

void softmax(std::span<double> values) {
  const double peak = largest(values);
  for (double& x : values) x = std::exp(x - peak);
  const double total = sum(values);
  for (double& x : values) x /= total;
}

void cumsum(std::span<double> values, Scan scan, Arithmetic arithmetic) {
  double total = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    double& x = values[scan.reverse ? values.size() - 1 - i : i];
    const double before = total;
    total = arithmetic.add(total, x);
    x = scan.exclusive ? before : total;
  }
}

}  // namespace milrun::ref
