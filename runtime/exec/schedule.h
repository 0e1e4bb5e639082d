#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/ir/program.h"

namespace milrun {

enum class Precision : uint8_t {
  kDeclared,  // Each op computes at fp32 or wider, and its result is rounded to its declared dtype.
  kFp32,      // Float tensors are held at fp32. Constants keep their stored values.
  kFp64,      // The same at fp64: the program's meaning without its rounding.
  kAne,       // As declared, but with an estimate of the Neural Engine's arithmetic in the ops that it may run.
};
inline constexpr std::initializer_list<Precision> kPrecisions{Precision::kDeclared, Precision::kFp32, Precision::kFp64,
                                                              Precision::kAne};
std::string_view name_of(Precision precision);
constexpr bool keeps_declared_dtypes(Precision precision) {
  return precision == Precision::kDeclared || precision == Precision::kAne;
}

enum class KernelSet : uint8_t { kTuned, kReference };
std::string_view name_of(KernelSet kernels);

struct PlanOptions {
  std::string function;  // Empty for the model's default.
  Precision precision = Precision::kDeclared;
  KernelSet kernels = KernelSet::kTuned;
  // What becomes of `constexpr_*` ops.
  enum class Weights : uint8_t {
    kExpanded,  // Once, into constants.
    // Tuned kernels read them as they are where they can, and observers see only the outline of such a weight. The
    // others are expanded once if together they are small, and otherwise on demand.
    kCompressed,
    // Just before each op that reads one, and dropped after it. Observers see the argument, but not the op that made
    // it. Small ones and outputs are expanded once.
    kOnDemand,
    kComputed,  // They run with the other ops.
  };
  Weights weights = Weights::kExpanded;

  // Whether runtime/passes may rewrite the function. What they fuse would escape the Neural Engine's kernels.
  bool allows_passes() const { return kernels == KernelSet::kTuned && precision != Precision::kAne; }
};

// What all runs of one function at one precision share: its constants, the lifetimes of its values and its packed
// weights. Safe to use from several threads.
class Schedule {
 public:
  explicit Schedule(std::shared_ptr<const Program> program, PlanOptions options = {});
  // For another form of the same function. The two share their packed weights.
  Schedule(std::shared_ptr<const Program> rewritten, const Schedule& original);

  const std::shared_ptr<const Program>& program() const { return program_; }
  const Function& function() const { return function_; }
  const PlanOptions& options() const { return options_; }

  DType working_dtype(DType declared) const;
  // The dtype to which a result of this declared dtype is rounded at this precision.
  DType rounding_dtype(DType declared) const;

  // Null unless the value is a constant or a folded weight.
  const Datum* constant(ValueId id) const { return constants_[id] ? &*constants_[id] : nullptr; }
  // The op that makes a weight which is expanded on demand. Null for any other value.
  const Operation* on_demand(ValueId id) const { return on_demand_[id]; }
  // A constant or a weight, which is expanded if need be, and then not kept. Not `defined` for any other value.
  Tensor elements(ValueId id, int threads = 1) const;
  // Whether kernels may keep converted or packed copies of it.
  bool may_cache(ValueId id) const;
  bool is_folded(const Operation& op) const { return !op.results.empty() && constant(op.results[0]) != nullptr; }
  bool is_on_demand(const Operation& op) const { return !op.results.empty() && on_demand(op.results[0]) != nullptr; }
  // The state that is next written with this op's result, or with what is made of it, before anything reads that state.
  std::optional<ValueId> state_replaced_by(const Operation& op) const { return replaced_states_[op.index]; }
  // The values that nothing reads after this operation.
  std::span<const ValueId> dead_after(const Operation& op) const { return dead_after_[op.index]; }

  // See `Context::shared`.
  Tensor shared(const Operation& op, std::string_view key, const std::function<Tensor()>& make) const;
  // The size of all that, which is the weights as packed or converted so far.
  size_t shared_bytes() const;
  // Lets go of it. What a session still needs, that session keeps.
  void forget_shared() const;

 private:
  void fold_weights();
  void find_lifetimes(const Block& block);
  void find_replaced_states(const Block& block);

  std::shared_ptr<const Program> program_;
  PlanOptions options_;
  const Function& function_;
  std::vector<std::optional<Datum>> constants_;
  std::vector<const Operation*> on_demand_;
  std::vector<std::vector<ValueId>> dead_after_;
  std::vector<std::optional<ValueId>> replaced_states_;
  struct Cache {
    std::mutex mutex;
    std::map<std::pair<int, std::string>, Tensor> entries;
  };
  std::shared_ptr<Cache> shared_ = std::make_shared<Cache>();
};

}  // namespace milrun
