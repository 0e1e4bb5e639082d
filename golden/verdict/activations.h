#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "golden/experiment/experiment.h"

// Observers for activations that a program quantizes.
namespace milrun::golden {

// Lets each `dequantize` read the codes of its `quantize` before they were rounded and clipped. Converters move scales
// from one such pair to the next, so the floats are not simply passed on.
class UnquantizedActivations : public Observer {
 public:
  UnquantizedActivations() = default;
  explicit UnquantizedActivations(const Experiment& experiment);

  bool empty() const { return quantizers_.empty(); }
  bool undoes(ValueId codes) const { return quantizers_.contains(codes); }
  // Leaves one `quantize` as it is.
  void spare(ValueId codes) { quantizers_.erase(codes); }
  void after(Call& call) override;

 private:
  struct Quantizer {
    const Operation* last_reader = nullptr;
    Tensor codes;  // In the run under way.
  };
  std::unordered_map<ValueId, Quantizer> quantizers_;  // By their result.
};

// The share of its elements that each `quantize` finds outside its range.
class Clipping : public Observer {
 public:
  void after(Call& call) override;
  // The largest share first.
  std::vector<std::pair<const Operation*, double>> shares() const;

 private:
  struct Count {
    const Operation* op;
    int64_t clipped;
    int64_t elements;
  };
  std::map<int, Count> counts_;
};

}  // namespace milrun::golden
