#include "runtime/exec/schedule.h"

#include <ranges>
#include <unordered_set>

#include "runtime/exec/executor.h"

namespace milrun {

std::string_view name_of(Precision precision) {
  constexpr std::string_view kNames[] = {"declared", "fp32", "fp64"};
  return kNames[static_cast<int>(precision)];
}

std::string_view name_of(KernelSet kernels) { return kernels == KernelSet::kTuned ? "tuned" : "reference"; }

Schedule::Schedule(std::shared_ptr<const Program> program, PlanOptions options)
    : program_(std::move(program)),
      options_(std::move(options)),
      function_(program_->function(options_.function)),
      constants_(function_.values.size()),
      dead_after_(function_.operation_count) {
  for (size_t id = 0; id < constants_.size(); ++id) {
    if (function_.values[id].constant.defined()) constants_[id] = function_.values[id].constant;
  }
  if (options_.weights != PlanOptions::Weights::kComputed) fold_weights();
  find_lifetimes(function_.body);
}

Schedule::Schedule(std::shared_ptr<const Program> rewritten, const Schedule& original)
    : Schedule(std::move(rewritten), original.options_) {
  shared_ = original.shared_;
}

DType Schedule::working_dtype(DType declared) const {
  if (is_float(declared)) return options_.precision == Precision::kFp64 || declared == kFp64 ? kFp64 : kFp32;
  if (declared == kString || declared == kUint64) return declared;
  return declared == kInt64 || declared == kUint32 ? kInt64 : kInt32;
}

DType Schedule::rounding_dtype(DType declared) const {
  return is_float(declared) && options_.precision != Precision::kDeclared ? working_dtype(declared) : declared;
}

// An fp64 run serves a verdict, which must not hold every weight at fp64 at once.
bool Schedule::may_cache(ValueId id) const {
  constexpr int64_t kLargestWidened = 4096;
  const Datum* datum = constant(id);
  if (datum == nullptr) return false;
  return options_.precision != Precision::kFp64 || std::get<Tensor>(*datum).count() <= kLargestWidened;
}

void Schedule::fold_weights() {
  Executor executor(*this, /*seed=*/0);
  for_each_operation(function_.body, [&](const Operation& op) {
    const auto is_known = [&](const Argument& argument) { return constant(argument.value) != nullptr; };
    if (op.def->nature != Nature::kWeight || !std::ranges::all_of(op.arguments, is_known)) return;
    std::vector<Call::Operand> operands;
    for (const Argument& argument : op.arguments) operands.push_back({constant(argument.value), true});
    std::vector<Datum> results = executor.evaluate(op, operands);
    for (size_t i = 0; i < results.size(); ++i) constants_[op.results[i]] = std::move(results[i]);
  });
}

// A value that a nested block reads lives until the end of the operation that owns the block.
void Schedule::find_lifetimes(const Block& block) {
  std::unordered_set<ValueId> unclaimed(block.inputs.begin(), block.inputs.end());
  for (const Operation& op : block.operations) unclaimed.insert(op.results.begin(), op.results.end());
  for (const ValueId id : block.outputs) unclaimed.erase(id);

  for (const Operation& op : block.operations | std::views::reverse) {
    const auto claim = [&](ValueId id) {
      if (unclaimed.erase(id) > 0) dead_after_[op.index].push_back(id);
    };
    const auto claim_reads = [&](const Operation& reader) {
      for (const Argument& argument : reader.arguments) claim(argument.value);
      for (const Block& nested : reader.blocks) std::ranges::for_each(nested.outputs, claim);
    };
    claim_reads(op);
    std::ranges::for_each(op.results, claim);
    for (const Block& nested : op.blocks) {
      for_each_operation(nested, claim_reads);
      find_lifetimes(nested);
    }
  }
}

Tensor Schedule::shared(const Operation& op, std::string_view key, const std::function<Tensor()>& make) const {
  const std::scoped_lock lock(shared_->mutex);
  Tensor& entry = shared_->entries[{op.index, std::string(key)}];
  if (!entry.defined()) entry = make();
  return entry;
}

void Schedule::forget_shared() const {
  const std::scoped_lock lock(shared_->mutex);
  shared_->entries.clear();
}

size_t Schedule::shared_bytes() const {
  const std::scoped_lock lock(shared_->mutex);
  size_t total = 0;
  for (const auto& [key, tensor] : shared_->entries) total += tensor.size_bytes();
  return total;
}

}  // namespace milrun
