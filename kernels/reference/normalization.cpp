#include "kernels/reference/normalization.h"

#include <vector>

#include "kernels/reference/elementwise.h"
#include "kernels/reference/reduction.h"

namespace milrun::ref {
namespace {

AxisSet axes_from(int first) { return AxisSet().set() << first; }

// To mean 0 and variance 1.
void standardize(std::span<double> values, double epsilon) {
  const double centre = mean(values);
  for (double& x : values) x -= centre;
  const double deviation = std::sqrt(sum_of_squares(values) / static_cast<double>(values.size()) + epsilon);
  for (double& x : values) x /= deviation;
}

}  // namespace

void batch_norm(In x, In mean, In variance, double epsilon, const ScaleAndShift& affine, Out y) {
  const auto normalize = [&](double value, int64_t channel) {
    return affine((value - mean[channel]) / std::sqrt(variance[channel] + epsilon), channel);
  };
  map_channels(x, normalize, y);
}

void instance_norm(In x, double epsilon, const ScaleAndShift& affine, Out y) {
  map_groups(x, axes_from(2), [=](std::span<double> values) { standardize(values, epsilon); }, y);
  map_channels(y, affine, y);
}

void layer_norm(In x, AxisSet axes, double epsilon, const ScaleAndShift& affine, Out y) {
  const auto normalize = [&](std::span<double> values) {
    standardize(values, epsilon);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = affine(values[i], i);
  };
  map_groups(x, axes, normalize, y);
}

void l2_norm(In x, double epsilon, Out y) {
  const auto normalize = [=](std::span<double> values) {
    const double norm = std::sqrt(sum_of_squares(values) + epsilon);
    for (double& value : values) value /= norm;
  };
  map_groups(x, axes_from(x.rank() - 3), normalize, y);
}

void local_response_norm(In x, const LocalResponse& response, Out y) {
  const auto normalize = [&](std::span<double> channels) {
    const std::vector<double> original(channels.begin(), channels.end());
    for (int64_t c = 0; c < std::ssize(channels); ++c) {
      const int64_t first = std::max<int64_t>(c - response.size / 2, 0);
      const int64_t end = std::min(c + (response.size + 1) / 2, std::ssize(channels));
      const double energy = sum_of_squares(Values(original).subspan(first, end - first));
      channels[c] /= std::pow(response.k + response.alpha * energy / static_cast<double>(response.size), response.beta);
    }
  };
  map_groups(x, AxisSet().set(1), normalize, y);
}

}  // namespace milrun::ref
