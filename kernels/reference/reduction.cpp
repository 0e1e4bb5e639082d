#include "kernels/reference/reduction.h"

#include <limits>
#include <numeric>
#include <vector>

namespace milrun::ref {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Where the groups of a non-empty tensor lie: member m of group g is at starts[g] + members[m].
struct Groups {
  Groups(const Shape& shape, AxisSet axes) : starts(offsets(shape, ~axes)), members(offsets(shape, axes)) {}

  static std::vector<int64_t> offsets(const Shape& shape, AxisSet axes) {
    Shape walked = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) walked[axis] = axes[axis] ? shape[axis] : 1;
    const Shape strides = shape.strides();
    std::vector<int64_t> result;
    for_each_index(walked, [&](const Index& index) { result.push_back(dot(index, strides)); });
    return result;
  }

  std::span<double> read(const In& x, int64_t start) {
    values.clear();
    for (const int64_t member : members) values.push_back(x[start + member]);
    return values;
  }

  std::vector<int64_t> starts;
  std::vector<int64_t> members;
  std::vector<double> values;
};

template <class Step>
double fold(Values values, double start, const Step& step) {
  return std::accumulate(values.begin(), values.end(), start, step);
}

}  // namespace

void reduce(In x, AxisSet axes, const std::function<double(Values)>& function, Out y) {
  if (x.size() == 0) {
    for (double& result : y) result = function({});
    return;
  }
  Groups groups(x.shape(), axes);
  std::ranges::transform(groups.starts, y.begin(), [&](int64_t start) { return function(groups.read(x, start)); });
}

void map_groups(In x, AxisSet axes, const std::function<void(std::span<double>)>& change, Out y) {
  if (x.size() == 0) return;
  Groups groups(x.shape(), axes);
  for (const int64_t start : groups.starts) {
    const std::span<double> values = groups.read(x, start);
    change(values);
    for (size_t m = 0; m < values.size(); ++m) y[start + groups.members[m]] = values[m];
  }
}

bool any_group(In x, AxisSet axes, const std::function<bool(Values)>& test) {
  if (x.size() == 0) return false;
  Groups groups(x.shape(), axes);
  return std::ranges::any_of(groups.starts, [&](int64_t start) { return test(groups.read(x, start)); });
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
