#include "golden/compression.h"

#include <cmath>
#include <numeric>

#include "golden/compare.h"

namespace milrun::golden {
namespace {

using Radii = std::vector<float>;

// How far compression may have moved each element of a decompressed weight. Empty where it lost nothing.
class Reach {
 public:
  explicit Reach(Subject& subject) : subject_(subject), plan_(subject.plan(Precision::kFp64)) {}

  const Tensor* value(ValueId id) const {
    return plan_.constant(id) != nullptr ? &std::get<Tensor>(*plan_.constant(id)) : nullptr;
  }

  Radii of(ValueId id) const {
    const Operation* op = subject_.producer(id);
    if (op == nullptr || value(id) == nullptr || id != op->results.back()) return {};
    const Tensor& weight = *value(id);
    if (op->type == "constexpr_affine_dequantize") return of_affine(*op, weight.shape());
    if (op->type == "constexpr_blockwise_shift_scale") return of_blockwise(*op, weight.shape());
    if (op->type.starts_with("constexpr_lut_to_")) return of_palette(argument(*op, "lut"), weight);
    if (op->type == "constexpr_sparse_to_dense") return of_pruned(*op, weight);
    if (op->type == "constexpr_sparse_blockwise_shift_scale") {
      return Radii(weight.count(),
                   static_cast<float>(magnitude_quantile(argument(*op, "scale").to_vector(), 0.75) / 2));
    }
    return {};
  }

 private:
  static ValueId argument_id(const Operation& op, std::string_view name) {
    return op.arguments[op.find_argument(name)].value;
  }
  const Tensor& argument(const Operation& op, std::string_view name) const { return *value(argument_id(op, name)); }

  // The size of the quantization step at each element, where `scale` has one entry per block.
  static Radii steps(const Tensor& scale, const Shape& shape) {
    const std::vector<double> scales = scale.to_vector();
    const ref::In blocks(scales.data(), scale.shape());
    Radii result;
    for_each_index(shape, [&](Index index) {
      for (int axis = 0; axis < shape.rank(); ++axis) index[axis] = index[axis] * blocks.size(axis) / shape[axis];
      result.push_back(static_cast<float>(std::abs(blocks[index])));
    });
    return result;
  }

  Radii of_affine(const Operation& op, const Shape& shape) const {
    const Tensor& scale = argument(op, "scale");
    Shape blocks = Shape::filled(shape.rank(), 1);
    if (scale.count() > 1) blocks[std::llround(argument(op, "axis").at(0))] = scale.count();
    Radii radii = steps(scale.reshaped(blocks), shape);
    for (float& radius : radii) radius /= 2;
    return radii;
  }

  Radii of_blockwise(const Operation& op, const Shape& shape) const {
    const Radii inner = of(argument_id(op, "data"));
    const float own = is_float(argument(op, "data").dtype()) ? 0 : 0.5F;
    if (inner.empty() && own == 0) return {};
    Radii radii = steps(argument(op, "scale"), shape);
    for (size_t i = 0; i < radii.size(); ++i) radii[i] *= own + (inner.empty() ? 0 : inner[i]);
    return radii;
  }

  // Half the distance from each element's entry to the nearest other entry of its table.
  static Radii of_palette(const Tensor& lut, const Tensor& weight) {
    const int64_t width = lut.rank() > 1 ? lut.shape()[-1] : 1;
    const int64_t entries = lut.rank() > 1 ? lut.shape()[-2] : lut.count();
    const std::vector<double> table = lut.to_vector();
    std::unordered_map<double, float> by_value;
    for (int64_t entry = 0; entry * width < lut.count(); ++entry) {
      double nearest = INFINITY;
      for (int64_t other = entry - entry % entries, end = other + entries; other < end; ++other) {
        double squares = 0;
        for (int64_t k = 0; k < width; ++k) squares += std::pow(table[entry * width + k] - table[other * width + k], 2);
        if (squares > 0) nearest = std::min(nearest, std::sqrt(squares));
      }
      for (int64_t k = 0; k < width && std::isfinite(nearest); ++k) {
        float& radius = by_value[table[entry * width + k]];
        radius = std::max(radius, static_cast<float>(nearest / 2));
      }
    }
    Radii radii(weight.count());
    for (size_t i = 0; i < radii.size(); ++i) radii[i] = by_value[weight.at(static_cast<int64_t>(i))];
    return radii;
  }

  // Pruning takes small elements, though not always the smallest, since it may go by blocks.
  Radii of_pruned(const Operation& op, const Tensor& weight) const {
    const auto pruned = static_cast<float>(magnitude_quantile(argument(op, "nonzero_data").to_vector(), 0.4));
    const Radii inner = of(argument_id(op, "nonzero_data"));
    const float kept =
        inner.empty() ? 0 : std::accumulate(inner.begin(), inner.end(), 0.0) / static_cast<double>(inner.size());
    Radii radii(weight.count());
    for (size_t i = 0; i < radii.size(); ++i) radii[i] = weight.at(static_cast<int64_t>(i)) == 0 ? pruned : kept;
    return radii;
  }

  Subject& subject_;
  const Plan& plan_;
};

// One decompressed weight, to be found among the source's.
class Search {
 public:
  Search(const Tensor& weight, Radii radii) : weight_(weight), values_(weight.as(kFp32)), radii_(std::move(radii)) {
    for (size_t i = 0; i < radii_.size(); ++i)
      radii_[i] += static_cast<float>(ulp(values_.values<float>()[i], weight.dtype()));
  }

  Compression::Weight find(const Features& candidates) {
    Compression::Weight best;
    double best_misfit = 1;
    for (const bool by_row : {false, true}) {
      for (const NamedDatum& candidate : candidates) {
        const Tensor& source = candidate.tensor();
        if (source.count() != weight_.count() || source.count() == 0) continue;
        for (const bool transposed : {false, true}) {
          if (transposed && source.rank() != 2) continue;
          // A glance at the first rows rules out nearly every candidate.
          const int64_t glance =
              std::min(weight_.count(), std::max<int64_t>(row_size(), 4096) / row_size() * row_size());
          if (misfit(fit(source, transposed, by_row, glance)) > 1.5) continue;
          Compression::Weight fitted = fit(source, transposed, by_row, weight_.count());
          if (const double found = misfit(fitted); found < best_misfit) {
            best_misfit = found;
            best = std::move(fitted);
          }
        }
      }
      if (best.restored.defined())
        return {.restored = best.restored.reshaped(weight_.shape()), .row_slack = best.row_slack};
    }
    return {.radius = std::move(radii_)};
  }

 private:
  int64_t row_size() const { return weight_.rank() > 1 ? weight_.shape().count(1, weight_.rank()) : weight_.count(); }

  // The first `count` elements of the source's weight, laid out like ours. Folding a batch norm scales each row; such a
  // factor is taken from our weight, so a wrong one stays wrong.
  Compression::Weight fit(const Tensor& source, bool transposed, bool by_row, int64_t count) const {
    if (!transposed && !by_row) return {.restored = source.reshaped({count}).as(kFp32)};
    Compression::Weight fitted{.restored = Tensor(kFp32, {count})};
    const std::span<float> theirs = fitted.restored.mutable_values<float>();
    const int64_t height = source.shape()[0];
    for (int64_t i = 0; i < count; ++i) {
      theirs[i] = static_cast<float>(source.at(transposed ? i % height * source.shape()[1] + i / height : i));
    }
    for (int64_t first = 0; by_row && first < count; first += row_size()) {
      double own = 0;
      double shared = 0;
      double lost = 0;
      for (int64_t i = first; i < first + row_size(); ++i) {
        const double ours = values_.values<float>()[i];
        own += ours * ours;
        shared += ours * theirs[i];
        lost += ours != 0 ? radii_[i] * radii_[i] / 3 : 0;
      }
      const double factor = own == 0 ? 0 : own / shared;
      for (int64_t i = first; i < first + row_size(); ++i) theirs[i] *= static_cast<float>(factor);
      fitted.row_slack.push_back(own == 0 ? 0
                                          : std::sqrt(lost / own / static_cast<double>(row_size())) + lost / own / 4);
    }
    return fitted;
  }

  // The root mean square of the differences, in units of what compression can do. Even rounding gives 0.58.
  double misfit(const Compression::Weight& fitted) const {
    const std::span<const float> theirs = fitted.restored.values<float>();
    const std::span<const float> ours = values_.values<float>();
    double squares = 0;
    for (size_t i = 0; i < theirs.size(); ++i) squares += std::pow((theirs[i] - ours[i]) / radii_[i], 2);
    return std::isnan(squares) ? INFINITY : std::sqrt(squares / static_cast<double>(theirs.size()));
  }

  const Tensor& weight_;
  Tensor values_;
  Radii radii_;
};

class CompressionNoise : public Watcher {
 public:
  CompressionNoise(const std::unordered_map<ValueId, Compression::Weight>& weights, uint64_t seed, double amplitude)
      : weights_(weights), seed_(seed), amplitude_(amplitude) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto found = weights_.find(op.arguments[i].value);
      if (found == weights_.end() || (found->second.radius.empty() && found->second.row_slack.empty())) continue;
      auto& tensor = std::get<Tensor>(arguments[i]);
      tensor = tensor.as(kFp64).clone();
      shake(tensor.mutable_values<double>(), found->second, Random(derive_seed(seed_, found->first)));
    }
  }

 private:
  void shake(std::span<double> values, const Compression::Weight& weight, Random random) const {
    // The verdict allows many times the noise, and compression should explain little more than it can cause.
    constexpr double kShareOfRadius = 0.5;
    for (size_t i = 0; i < weight.radius.size(); ++i)
      values[i] += amplitude_ * kShareOfRadius * weight.radius[i] * random.uniform(-1, 1);
    for (size_t row = 0; row < weight.row_slack.size(); ++row) {
      const size_t size = values.size() / weight.row_slack.size();
      const double factor = 1 + amplitude_ * weight.row_slack[row] * random.uniform(-1, 1);
      for (double& value : values.subspan(row * size, size)) value *= factor;
    }
  }

  const std::unordered_map<ValueId, Compression::Weight>& weights_;
  uint64_t seed_;
  double amplitude_;
};

}  // namespace

Compression::Compression(Subject& subject, SourceModel& source) : seed_(~subject.options().seed) {
  if (!subject.has_ops(Nature::kWeight)) return;
  subject.announce("matching compressed weights to the source's");
  const Reach reach(subject);
  const Features candidates = source.weights();
  for_each_operation(subject.function().body, [&](const Operation& op) {
    for (const Argument& argument : op.arguments) {
      if (op.def->nature == Nature::kWeight || weights_.contains(argument.value)) continue;
      Radii radii = reach.of(argument.value);
      if (!radii.empty())
        weights_[argument.value] = Search(*reach.value(argument.value), std::move(radii)).find(candidates);
    }
  });
}

void Compression::before(const Operation& op, std::span<Datum> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto found = weights_.find(op.arguments[i].value);
    if (found != weights_.end() && found->second.restored.defined()) arguments[i] = found->second.restored;
  }
}

std::unique_ptr<Watcher> Compression::noise(int run, double amplitude) const {
  return std::make_unique<CompressionNoise>(weights_, derive_seed(seed_, run), amplitude);
}

}  // namespace milrun::golden
