#include "golden/verdict/colour_map.h"

#include <Eigen/Cholesky>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "golden/coremltools_names.h"
#include "golden/verdict/policy.h"
#include "runtime/ops/op_def.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

constexpr double kBrightest = 255;

size_t colour_of(size_t channel, ColorSpace space) { return space == ColorSpace::kBgr ? 2 - channel : channel; }

// How far the widest channel moves between black and white.
double range_of(const ColourMap& map) {
  double widest = 0;
  for (const std::vector<double>& row : map.weights) {
    widest = std::max(widest,
                      std::accumulate(row.begin(), row.end(), 0.0, [](double a, double b) { return a + std::abs(b); }));
  }
  return widest * kBrightest;
}

// A map in which each channel has one colour.
struct ChannelScales {
  ColorSpace space;
  std::vector<double> scales;
};

std::optional<ChannelScales> channel_scales(const ColourMap& map) {
  const size_t channels = map.bias.size();
  if (map.weights[0].size() != channels) return std::nullopt;
  for (const ColorSpace space : {channels == 1 ? ColorSpace::kGrayscale : ColorSpace::kRgb, ColorSpace::kBgr}) {
    ChannelScales found{space};
    ColourMap rest = map;
    for (size_t channel = 0; channel < channels; ++channel)
      found.scales.push_back(std::exchange(rest.weights[channel][colour_of(channel, space)], 0));
    if (range_of(rest) <= policy::kMostColourMisfit * range_of(map)) return found;
  }
  return std::nullopt;
}

struct Affine {
  double factor, shift;
};

Affine affine_of(const Function& function, const Operation& op, size_t channel) {
  const auto constant = [&](std::string_view parameter, double otherwise) {
    const int position = op.find_argument(parameter);
    if (position < 0) return otherwise;
    const Tensor& values = function[op.arguments[position].value].constant;
    return values.defined() && values.count() > 0 ? values.at(static_cast<int64_t>(channel) % values.count())
                                                  : otherwise;
  };
  if (op.def->role == Role::kScaling) return {constant("x", 1) * constant("y", 1), 0};
  if (op.def->role == Role::kSum) return {1, constant("x", 0) + constant("y", 0)};
  const double factor = constant("gamma", 1) / std::sqrt(constant("variance", 1) + constant("epsilon", 1e-5));
  return {factor, constant("beta", 0) - factor * constant("mean", 0)};
}

}  // namespace

ColourMap ColourMap::fit(const Tensor& colours, const Tensor& channels, bool channels_last) {
  using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto matrix = [](const Tensor& tensor) -> Eigen::MatrixXd {
    return Eigen::Map<const Rows>(tensor.to_vector().data(), tensor.shape()[0], tensor.shape()[1]);
  };
  const Eigen::Index count = colours.shape()[1];
  Eigen::MatrixXd given(colours.shape()[0], count + 1);
  given << matrix(colours), Eigen::VectorXd::Ones(colours.shape()[0]);
  const Eigen::MatrixXd made = matrix(channels);
  const Eigen::MatrixXd solution =
      given.transpose().lazyProduct(given).eval().ldlt().solve(given.transpose().lazyProduct(made));

  ColourMap map{.channels_last = channels_last};
  for (const auto& column : solution.colwise()) {
    map.weights.emplace_back(column.begin(), column.begin() + count);
    map.bias.push_back(column[count]);
  }
  const double misfit = (given.lazyProduct(solution) - made).cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  require(range_of(map) > policy::kMostColourMisfit * made.cwiseAbs().maxCoeff() &&
              misfit <= policy::kMostColourMisfit * range_of(map),
          "it is more than a scale and a bias for each channel, which is all that an ImageType can do. Move the rest ",
          "into the model, and give what is left");
  return map;
}

ColourMap ColourMap::of_model(const Function& function, const Feature& image) {
  const size_t channels = channel_count(image.color_space);
  ColourMap map{std::vector(channels, std::vector<double>(channels)), std::vector<double>(channels)};
  for (size_t channel = 0; channel < channels; ++channel) {
    double& scale = map.weights[channel][colour_of(channel, image.color_space)] = 1;
    for (const Operation* op : preprocessing_ops(function, image.name)) {
      const Affine step = affine_of(function, *op, channel);
      scale *= step.factor;
      map.bias[channel] = map.bias[channel] * step.factor + step.shift;
    }
  }
  return map;
}

Tensor ColourMap::apply(const Tensor& image, ColorSpace space) const {
  const std::vector<double> pixels = image.to_vector();
  const auto channels = std::ssize(bias);
  const Shape size = image.shape().slice(2, 4);
  const int64_t area = size.count();
  const int64_t batch = image.shape()[0];
  Tensor result(kFp64,
                channels_last ? Shape{batch, size[0], size[1], channels} : Shape{batch, channels, size[0], size[1]});
  const std::span<double> values = result.mutable_values<double>();
  const auto colours = std::ssize(weights[0]);
  for (int64_t plane = 0; plane < batch * channels; ++plane) {
    const int64_t picture = plane / channels;
    const int64_t channel = plane % channels;
    for (int64_t i = 0; i < area; ++i) {
      double value = 0;
      for (int64_t held = 0; held < colours; ++held) {
        const double weight = weights[channel][colour_of(held, space)];
        value += weight == 0 ? 0 : weight * pixels[(picture * colours + held) * area + i];
      }
      values[channels_last ? (picture * area + i) * channels + channel : plane * area + i] = value + bias[channel];
    }
  }
  return result;
}

ColourFit compare_maps(const ColourMap& model, const ColourMap& source) {
  const std::optional<ChannelScales> ours = channel_scales(model);
  const std::optional<ChannelScales> theirs = channel_scales(source);
  if (!ours || !theirs || ours->space != theirs->space) return ColourFit::kWrong;
  double scale_error = 0;
  double bias_error = 0;
  for (size_t channel = 0; channel < model.bias.size(); ++channel) {
    scale_error = std::max(scale_error, kBrightest * std::abs(ours->scales[channel] - theirs->scales[channel]));
    bias_error = std::max(bias_error, std::abs(model.bias[channel] - source.bias[channel]));
  }
  const double error = std::max(scale_error, bias_error);
  if (error <= policy::kRepeatableShare * range_of(source)) return ColourFit::kSame;
  const auto [lowest, highest] = std::ranges::minmax(theirs->scales);
  const double allowed = kBrightest * (highest - lowest) + policy::kColourSlack * range_of(source);
  return error <= allowed ? ColourFit::kApproximate : ColourFit::kWrong;
}

Facts image_type_facts(const ColourMap& map, const std::string& prefix) {
  const std::optional<ChannelScales> found = channel_scales(map);
  if (!found) return {};
  const auto [lowest, highest] = std::ranges::minmax(found->scales);
  const double scale = (lowest + highest) / 2;
  std::vector<double> bias;
  for (size_t channel = 0; channel < map.bias.size(); ++channel) {
    // One scale is exact at one level. A normalization is 0 at the commonest.
    const double zero = found->scales[channel] == 0 ? 0 : -map.bias[channel] / found->scales[channel];
    const double level = zero > 1 && zero < kBrightest ? zero : kBrightest / 2;
    const double value = map.bias[channel] + (found->scales[channel] - scale) * level;
    bias.push_back(std::abs(value) <= policy::kRepeatableShare * range_of(map) ? 0 : value);
  }
  const std::string layout = found->space == ColorSpace::kBgr ? "BGR" : bias.size() == 1 ? "GRAYSCALE" : "RGB";
  return {{prefix + "scale", scale},
          {prefix + "bias", bias},
          {prefix + "color_layout", layout},
          {prefix + "scales", found->scales},
          {prefix + "biases", map.bias}};
}

}  // namespace milrun::golden
