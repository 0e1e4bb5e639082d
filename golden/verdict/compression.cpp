#include "golden/verdict/compression.h"

#include <cmath>
#include <limits>

#include "golden/verdict/compare.h"
#include "golden/verdict/weight_bounds.h"

namespace milrun::golden {
namespace {

// One decompressed weight, to be found among the source's.
class WeightSearch {
 public:
  WeightSearch(const Tensor& weight, Radii radii)
      : weight_(weight), values_(weight.as(kFp32)), radii_(std::move(radii)) {
    const auto unit = static_cast<float>(ulp(1, weight.dtype()));
    const auto smallest = std::max(static_cast<float>(ulp(0, weight.dtype())), std::numeric_limits<float>::min());
    const std::span<const float> values = values_.values<float>();
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) radii_[i] += unit * std::abs(values[i]) + smallest;
  }

  Compression::Weight find(const Features& candidates) {
    Compression::Weight best;
    double best_misfit = policy::kMostMisfit;
    for (const bool by_row : {false, true}) {
      for (const NamedDatum& candidate : candidates) {
        const Tensor& source = candidate.tensor();
        if (source.count() != weight_.count() || source.count() == 0) continue;
        for (const bool transposed : {false, true}) {
          if (transposed && source.rank() != 2) continue;
          const int64_t glance = std::min(
              weight_.count(), std::max<int64_t>(row_size(), policy::kGlanceElements) / row_size() * row_size());
          if (misfit(fit(source, transposed, by_row, glance)) > policy::kMostMisfitAtAGlance) continue;
          Compression::Weight fitted = fit(source, transposed, by_row, weight_.count());
          if (const double found = misfit(fitted); found < best_misfit) {
            best_misfit = found;
            best = std::move(fitted);
            best.source_name = candidate.name;
          }
        }
      }
      if (best.restored.defined()) return {best.restored.reshaped(weight_.shape()), best.source_name, best.row_slack};
    }
    return {};
  }

 private:
  int64_t row_size() const { return weight_.rank() > 1 ? weight_.shape().count(1, weight_.rank()) : weight_.count(); }

  // The first `count` elements of the source's weight, laid out like ours. Folding a batch norm scales each row; such a
  // factor is taken from our weight, so a wrong one stays wrong.
  Compression::Weight fit(const Tensor& source, bool transposed, bool by_row, int64_t count) const {
    if (!transposed && !by_row) return {.restored = source.reshaped({count})};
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

  // The root mean square of the differences, in units of what compression can do.
  double misfit(const Compression::Weight& fitted) const {
    const Tensor restored = fitted.restored.as(kFp32);
    const std::span<const float> theirs = restored.values<float>();
    const std::span<const float> ours = values_.values<float>();
    double squares = 0;
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < theirs.size(); ++i) {
      const float share = (theirs[i] - ours[i]) / radii_[i];
      squares += share * share;
    }
    return std::isnan(squares) ? INFINITY : std::sqrt(squares / static_cast<double>(theirs.size()));
  }

  const Tensor& weight_;
  Tensor values_;
  Radii radii_;
};

class CompressionNoise : public Observer {
 public:
  CompressionNoise(Experiment& experiment, const Compression::Weights& weights, uint64_t seed, double amplitude)
      : experiment_(experiment), weights_(weights), seed_(seed), amplitude_(amplitude) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto found = weights_.find(op.arguments[i].value);
      if (found == weights_.end() || (found->second.restored.defined() && found->second.row_slack.empty())) continue;
      auto& tensor = std::get<Tensor>(arguments[i]);
      const Radii radii =
          found->second.restored.defined() ? Radii() : compression_radii(experiment_, found->first, tensor);
      tensor = tensor.dtype() == kFp64 ? tensor.clone() : tensor.as(kFp64);
      shake(tensor.mutable_values<double>(), radii, found->second, Random(derive_seed(seed_, found->first)));
    }
  }

 private:
  void shake(std::span<double> values, const Radii& radii, const Compression::Weight& weight, Random random) const {
    for (size_t i = 0; i < radii.size(); ++i)
      values[i] += amplitude_ * policy::kCompressionNoiseShare * radii[i] * random.uniform(-1, 1);
    for (size_t row = 0; row < weight.row_slack.size(); ++row) {
      const size_t size = values.size() / weight.row_slack.size();
      const double factor = 1 + amplitude_ * weight.row_slack[row] * random.uniform(-1, 1);
      for (double& value : values.subspan(row * size, size)) value *= factor;
    }
  }

  Experiment& experiment_;
  const Compression::Weights& weights_;
  uint64_t seed_;
  double amplitude_;
};

}  // namespace

Compression::Compression(Experiment& experiment)
    : experiment_(experiment), activations_(experiment), seed_(~experiment.seed()) {
  if (!experiment.has_ops(Nature::kWeight)) return;
  const Features candidates = experiment.source_weights();
  for_each_operation(experiment.function().body, [&](const Operation& op) {
    for (const Argument& argument : op.arguments) {
      if (op.def->nature == Nature::kWeight || weights_.contains(argument.value)) continue;
      const Operation* producer = experiment.producer(argument.value);
      if (producer == nullptr || producer->def->nature != Nature::kWeight) continue;
      const Tensor elements = experiment.constant(argument.value);
      Radii radii = compression_radii(experiment, argument.value, elements);
      if (!radii.empty()) weights_[argument.value] = WeightSearch(elements, std::move(radii)).find(candidates);
    }
  });
}

void Compression::before(const Operation& op, std::span<Datum> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto found = weights_.find(op.arguments[i].value);
    if (found != weights_.end() && found->second.restored.defined()) arguments[i] = found->second.restored;
  }
}

bool is_compressed(const Experiment& experiment) {
  bool found = experiment.has_ops(Nature::kWeight);
  for_each_operation(experiment.function().body,
                     [&](const Operation& op) { found |= op.def->role == Role::kQuantize; });
  return found;
}

std::unique_ptr<Observer> Compression::noise(int run, double amplitude) const {
  return std::make_unique<CompressionNoise>(experiment_, weights_, derive_seed(seed_, run), amplitude);
}

}  // namespace milrun::golden
