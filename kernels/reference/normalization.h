#pragma once

#include <optional>

#include "kernels/geometry.h"
#include "kernels/reference/array.h"

namespace milrun::ref {

// What follows a normalization: times gamma, plus beta.
struct ScaleAndShift {
  std::optional<In> gamma;
  std::optional<In> beta;

  double operator()(double x, int64_t i) const { return x * (gamma ? (*gamma)[i] : 1) + (beta ? (*beta)[i] : 0); }
};

// In these two, the statistics, gamma and beta go by channel, along axis 1.
void batch_norm(In x, In mean, In variance, double epsilon, const ScaleAndShift& affine, Out y);
void instance_norm(In x, double epsilon, const ScaleAndShift& affine, Out y);
// Here gamma and beta have the sizes of the axes.
void layer_norm(In x, AxisSet axes, double epsilon, const ScaleAndShift& affine, Out y);
// x / sqrt(sum of squares over the last three axes + epsilon).
void l2_norm(In x, double epsilon, Out y);

// x / (k + alpha / size * sum of squares)^beta, over the channels from size / 2 before to (size - 1) / 2 after.
struct LocalResponse {
  int64_t size;
  double alpha;
  double beta;
  double k;
};
void local_response_norm(In x, const LocalResponse& response, Out y);

}  // namespace milrun::ref
