#pragma once

#include <memory>
#include <unordered_map>

#include "golden/verdict/activations.h"
#include "golden/verdict/matcher.h"

namespace milrun::golden {

// Of the constants that are rounded to fp16 or compressed.
struct ConstantTally {
  int64_t count = 0;
  int64_t elements = 0;
  std::vector<std::string> without_original;
  int64_t elements_without_original = 0;
};

// The shipped graph with its original constants. Values keep their ids, and ops their indices. Without a source it is
// the shipped program.
class Reference {
 public:
  struct Constant : Original {
    bool is_compressed = false;
  };

  // `recorded` are the constants as the converter had them. The source is asked for the rest, and runs on `step`.
  Reference(Experiment& shipped, const Features& step, const Features& recorded = {});

  Experiment& shipped() const { return *shipped_; }
  Experiment& experiment() const { return *experiment_; }
  // Every run of `experiment` needs this observer, which lets quantized activations pass. It may be null.
  Observer* unquantizing() { return activations_.empty() ? nullptr : &activations_; }
  const UnquantizedActivations& activations() const { return activations_; }
  Steps run(Work work, Precision precision, const Steps& inputs, Observer* observer = nullptr) {
    return experiment_->run(work, precision, inputs, {unquantizing(), observer});
  }
  // What is unknown of compressed weights, and of fitted factors. Null if there is nothing.
  std::unique_ptr<Observer> noise(int run, double amplitude) const;

  // Null for one that looks exact.
  const Constant* find(ValueId id) const { return constants_.contains(id) ? &constants_.at(id) : nullptr; }
  bool is_restored(ValueId id) const { return find(id) != nullptr && find(id)->values.defined(); }
  bool is_compressed(ValueId id) const { return find(id) != nullptr && find(id)->is_compressed; }
  const ConstantTally& tally() const { return tally_; }
  // Whether originals were to be had, so that a constant without one is the exception.
  bool is_informed() const { return is_informed_; }
  // Whether it undoes any compression, or covers that with noise.
  bool is_lossy() const;
  // For a source that may be compressed alike: with quantizers as they are, and no noise. Null if that is the same.
  std::shared_ptr<Reference> as_compressed() const;

 private:
  void restore(std::span<const Candidate> candidates);
  std::shared_ptr<const Program> restored_program() const;

  Experiment* shipped_;
  std::shared_ptr<Experiment> experiment_;
  std::unordered_map<ValueId, Constant> constants_;
  UnquantizedActivations activations_;
  ConstantTally tally_;
  bool is_informed_ = false;
};

// Whether the program has compressed weights or quantized activations.
bool is_compressed(const Experiment& experiment);

}  // namespace milrun::golden
