#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "golden/verdict/activations.h"

namespace milrun::golden {

// Tells the error that quantizing, palettizing or pruning causes from any other. As an observer, it undoes the
// compression of each weight that is within that compression's reach of one of the source's, so that what is left of an
// error must have another cause. The weights that it cannot undo get noise as large as their compression. An activation
// that is quantized and dequantized again passes through as it was.
class Compression : public Observer {
 public:
  explicit Compression(Experiment& experiment);

  bool empty() const { return weights_.empty() && activations_.empty(); }
  bool has_quantizers() const { return !activations_.empty(); }
  bool is_compressed(ValueId id) const { return weights_.contains(id); }
  bool undoes(ValueId id) const {
    return activations_.undoes(id) || (weights_.contains(id) && weights_.at(id).restored.defined());
  }
  // Leaves one weight or activation compressed.
  void spare(ValueId id) {
    weights_.erase(id);
    activations_.spare(id);
  }

  void before(const Operation& op, std::span<Datum> arguments) override;
  void after(Call& call) override { activations_.after(call); }
  // To run after this observer: what remains unknown about each weight.
  std::unique_ptr<Observer> noise(int run, double amplitude) const;

  struct Weight {
    Tensor restored;  // Not defined if no weight of the source fits.
    std::string source_name;
    std::vector<double> row_slack;  // If each row was fitted with a factor of its own: how uncertain those are.
  };
  using Weights = std::unordered_map<ValueId, Weight>;
  const Weights& weights() const { return weights_; }

 private:
  Experiment& experiment_;
  Weights weights_;
  UnquantizedActivations activations_;
  uint64_t seed_;
};

// Whether the program has compressed weights or quantized activations.
bool is_compressed(const Experiment& experiment);

}  // namespace milrun::golden
