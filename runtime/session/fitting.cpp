#include "runtime/session/fitting.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun {
namespace {

// The given rows or columns that one new row or column averages. None for a black bar.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

// `scale` new positions stand for one given one, and the middles of the two coincide.
std::vector<Taps> taps_along(int64_t given, int64_t wanted, double scale) {
  const int64_t covered = std::clamp<int64_t>(std::llround(static_cast<double>(given) * scale), 1, wanted);
  const int64_t bar = (wanted - covered) / 2;
  const double step = covered < wanted ? static_cast<double>(given) / static_cast<double>(covered) : 1 / scale;
  const double reach = std::max(step, 1.0);
  std::vector<Taps> taps(wanted);
  for (int64_t i = 0; i < covered; ++i) {
    const double middle = static_cast<double>(given) / 2 + (static_cast<double>(2 * i + 1 - covered) / 2) * step;
    Taps& one = taps[bar + i];
    one.first = std::clamp<int64_t>(std::llround(middle - reach), 0, given - 1);
    for (int64_t j = one.first; j < std::clamp<int64_t>(std::llround(middle + reach), one.first + 1, given); ++j)
      one.weights.push_back(
          static_cast<float>(std::max(1e-9, 1 - std::abs(static_cast<double>(j) + 0.5 - middle) / reach)));
    const float total = std::accumulate(one.weights.begin(), one.weights.end(), 0.0F);
    for (float& weight : one.weights) weight /= total;
  }
  return taps;
}

// Of rows that are each `size` long.
template <class T>
void blend(const T* rows, const Taps& taps, int64_t size, float* result) {
  std::fill_n(result, size, 0.0F);
  for (int64_t k = 0; k < std::ssize(taps.weights); ++k) {
    const T* row = rows + (taps.first + k) * size;
    const float weight = taps.weights[k];
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) result[i] += weight * static_cast<float>(row[i]);
  }
}

}  // namespace

std::string_view name_of(Fit fit) {
  constexpr std::string_view kNames[] = {"crop", "stretch", "pad"};
  return kNames[static_cast<int>(fit)];
}

Tensor fit_pixels(const Tensor& pixels, int64_t height, int64_t width, Fit fit) {
  require(pixels.count() > 0, "the picture is empty");
  const Shape& given = pixels.shape();
  const int64_t channels = given.count(2, given.rank());
  double down = static_cast<double>(height) / static_cast<double>(given[0]);
  double across = static_cast<double>(width) / static_cast<double>(given[1]);
  if (fit != Fit::kStretch) down = across = fit == Fit::kCrop ? std::max(down, across) : std::min(down, across);
  const std::vector<Taps> rows = taps_along(given[0], height, down);
  const std::vector<Taps> columns = taps_along(given[1], width, across);

  const Tensor source = pixels.dtype() == kUint8 ? pixels : pixels.as(kFp32);
  Tensor result(kFp32, given.with(0, height).with(1, width));
  std::vector<float> row(given[1] * channels);
  for (int64_t y = 0; y < height; ++y) {
    if (source.dtype() == kUint8) {
      blend(source.values<uint8_t>().data(), rows[y], std::ssize(row), row.data());
    } else {
      blend(source.values<float>().data(), rows[y], std::ssize(row), row.data());
    }
    for (int64_t x = 0; x < width; ++x)
      blend(row.data(), columns[x], channels, &result.mutable_values<float>()[(y * width + x) * channels]);
  }
  if (is_float(pixels.dtype())) return result;
  for (float& value : result.mutable_values<float>()) value = std::nearbyint(value);
  return result.as(pixels.dtype());
}

Features fit_pictures(const Function& function, Features given, Fit fit) {
  for (NamedDatum& input : given) {
    const Feature& feature = input_feature(function, input.name);
    if (feature.kind != Feature::Kind::kImage || !feature.shape || !are_pixels(input.tensor())) continue;
    if (!allows_image_size(function, feature, input.tensor().shape()[0], input.tensor().shape()[1]))
      input.datum = fit_pixels(input.tensor(), (*feature.shape)[2], (*feature.shape)[3], fit);
  }
  return given;
}

}  // namespace milrun
