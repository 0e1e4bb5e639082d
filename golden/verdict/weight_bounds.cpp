#include "golden/verdict/weight_bounds.h"

#include <cmath>
#include <numeric>

#include "golden/verdict/compare.h"

namespace milrun::golden {
namespace {

ValueId argument_id(const Operation& op, std::string_view name) { return op.arguments[op.find_argument(name)].value; }
Tensor constant_argument(Experiment& experiment, const Operation& op, std::string_view name) {
  return experiment.constant(argument_id(op, name));
}

// The size of the quantization step at each element, where `scale` has one entry per block.
Radii step_sizes(const Tensor& scale, const Shape& shape) {
  const std::vector<double> scales = scale.to_vector();
  const ref::In blocks(scales.data(), scale.shape());
  Radii result;
  if (shape.rank() == 0 || shape.count() == 0)
    return Radii(shape.count(), static_cast<float>(scales.empty() ? 0 : std::abs(scales[0])));
  result.reserve(shape.count());
  for_each_index(shape.with(-1, blocks.size(-1)), [&](Index index) {
    for (int axis = 0; axis + 1 < shape.rank(); ++axis) index[axis] = index[axis] * blocks.size(axis) / shape[axis];
    result.insert(result.end(), shape[-1] / blocks.size(-1), static_cast<float>(std::abs(blocks[index])));
  });
  return result;
}

Radii of_affine(Experiment& experiment, const Operation& op, const Shape& shape) {
  const Tensor scale = constant_argument(experiment, op, "scale");
  Shape blocks = Shape::filled(shape.rank(), 1);
  if (scale.count() > 1) blocks[std::llround(constant_argument(experiment, op, "axis").at(0))] = scale.count();
  Radii radii = step_sizes(scale.reshaped(blocks), shape);
  for (float& radius : radii) radius /= 2;
  return radii;
}

Radii of_blockwise(Experiment& experiment, const Operation& op, const Shape& shape) {
  const Radii inner = compression_radii(experiment, argument_id(op, "data"));
  const float own = is_float(experiment.function()[argument_id(op, "data")].type.dtype) ? 0 : 0.5F;
  if (inner.empty() && own == 0) return {};
  Radii radii = step_sizes(constant_argument(experiment, op, "scale"), shape);
  for (size_t i = 0; i < radii.size(); ++i) radii[i] *= own + (inner.empty() ? 0 : inner[i]);
  return radii;
}

Radii of_sparse_blocks(Experiment& experiment, const Operation& op, const Tensor& weight) {
  // The blocks are not laid out, so a typical step stands for all.
  const double step =
      magnitude_quantile(constant_argument(experiment, op, "scale").to_vector(), policy::kTypicalQuantile);
  return Radii(weight.count(), static_cast<float>(step / 2));
}

// Half the distance from each element's entry to the nearest other entry of its table.
Radii of_palette(const Tensor& lut, const Tensor& weight) {
  const int64_t width = lut.rank() > 1 ? lut.shape()[-1] : 1;
  const int64_t entries = lut.rank() > 1 ? lut.shape()[-2] : lut.count();
  const std::vector<double> table = lut.to_vector();
  std::vector<float> by_entry;
  for (int64_t entry = 0; entry * width < lut.count(); ++entry) {
    double nearest = INFINITY;
    for (int64_t other = entry - entry % entries, end = other + entries; other < end; ++other) {
      double squares = 0;
      for (int64_t k = 0; k < width; ++k) squares += std::pow(table[entry * width + k] - table[other * width + k], 2);
      if (squares > 0) nearest = std::min(nearest, std::sqrt(squares));
    }
    by_entry.push_back(std::isfinite(nearest) ? static_cast<float>(nearest / 2) : 0);
  }
  // The entries are found by their nearest fp16, in a table of all 65,536.
  const auto bits_of = [](const Tensor& half) {
    return std::span(static_cast<const uint16_t*>(half.data()), half.count());
  };
  const Tensor entry_halves = lut.as(kFp16);
  const Tensor weight_halves = weight.as(kFp16);
  std::vector<float> by_bits(1 << 16);
  for (size_t i = 0; i < table.size(); ++i) {
    float& radius = by_bits[bits_of(entry_halves)[i]];
    radius = std::max(radius, by_entry[i / width]);
  }
  Radii radii(weight.count());
  std::ranges::transform(bits_of(weight_halves), radii.begin(), [&](uint16_t bits) { return by_bits[bits]; });
  return radii;
}

Radii of_pruned(Experiment& experiment, const Operation& op, const Tensor& weight) {
  const auto pruned = static_cast<float>(
      magnitude_quantile(constant_argument(experiment, op, "nonzero_data").to_vector(), policy::kPrunedQuantile));
  const Radii inner = compression_radii(experiment, argument_id(op, "nonzero_data"));
  const float kept =
      inner.empty() ? 0 : std::accumulate(inner.begin(), inner.end(), 0.0) / static_cast<double>(inner.size());
  Radii radii(weight.count());
  for (size_t i = 0; i < radii.size(); ++i) radii[i] = weight.at(static_cast<int64_t>(i)) == 0 ? pruned : kept;
  return radii;
}

}  // namespace

Radii compression_radii(Experiment& experiment, ValueId id, const Tensor& elements) {
  const Operation* op = experiment.producer(id);
  if (op == nullptr || op->def->nature != Nature::kWeight || id != op->results.back()) return {};
  const Tensor weight = elements.defined() ? elements : experiment.constant(id);
  if (!weight.defined()) return {};
  switch (op->def->role) {
    case Role::kScaledWeight:
      if (op->results.size() > 1) return of_sparse_blocks(experiment, *op, weight);  // The first result is its mask.
      return op->find_argument("axis") >= 0 ? of_affine(experiment, *op, weight.shape())
                                            : of_blockwise(experiment, *op, weight.shape());
    case Role::kPaletteWeight:
      return of_palette(constant_argument(experiment, *op, "lut"), weight);
    case Role::kPrunedWeight:
      return of_pruned(experiment, *op, weight);
    default:
      return {};
  }
}

}  // namespace milrun::golden
