#include "runtime/exec/plan.h"

#include <ranges>
#include <unordered_set>

#include "runtime/exec/executor.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

using Weights = PlanOptions::Weights;

std::shared_ptr<const Program> with_compressed_weights(std::shared_ptr<const Program> program, PlanOptions options) {
  const auto is_weight = [](const Operation& op) { return op.def->nature == Nature::kWeight; };
  const bool applies = options.weights == Weights::kCompressed && options.kernels == KernelSet::kTuned &&
                       options.precision != Precision::kFp64 &&
                       std::ranges::any_of(program->function(options.function).body.operations, is_weight);
  if (!applies) return program;
  options.weights = Weights::kComputed;
  const Plan unfolded(program, options);
  Rewrite rewrite(unfolded);
  keep_weights_compressed(rewrite);
  return std::move(rewrite).finish();
}

}  // namespace

std::string_view name_of(Precision precision) {
  constexpr std::string_view kNames[] = {"declared", "fp32", "fp64"};
  return kNames[static_cast<int>(precision)];
}

std::string_view name_of(KernelSet kernels) { return kernels == KernelSet::kTuned ? "tuned" : "reference"; }

Plan::Plan(std::shared_ptr<const Program> program, PlanOptions options)
    : program_(with_compressed_weights(std::move(program), options)),
      options_(std::move(options)),
      function_(program_->function(options_.function)),
      constants_(function_.values.size()),
      dead_after_(function_.operation_count) {
  for (size_t id = 0; id < constants_.size(); ++id) {
    if (function_.values[id].constant.defined()) constants_[id] = function_.values[id].constant;
  }
  if (options_.weights != Weights::kComputed) fold_weights();
  find_lifetimes(function_.body);
}

DType Plan::working_dtype(DType declared) const {
  if (is_float(declared)) return options_.precision == Precision::kFp64 || declared == kFp64 ? kFp64 : kFp32;
  if (declared == kString || declared == kUint64) return declared;
  return declared == kInt64 || declared == kUint32 ? kInt64 : kInt32;
}

DType Plan::rounding_dtype(DType declared) const {
  return is_float(declared) && options_.precision != Precision::kDeclared ? working_dtype(declared) : declared;
}

// An fp64 run serves a verdict, which must not hold every weight at fp64 at once.
bool Plan::may_cache(ValueId id) const {
  constexpr int64_t kLargestWidened = 4096;
  const Datum* datum = constant(id);
  if (datum == nullptr) return false;
  return options_.precision != Precision::kFp64 || std::get<Tensor>(*datum).count() <= kLargestWidened;
}

void Plan::fold_weights() {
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
void Plan::find_lifetimes(const Block& block) {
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

const Plan& Plan::optimized() const {
  if (options_.kernels != KernelSet::kTuned) return *this;
  std::call_once(optimized_once_, [&] {
    optimized_ = std::make_unique<Plan>(optimize(*this), options_);
    optimized_->shared_ = shared_;
  });
  return *optimized_;
}

Tensor Plan::shared(const Operation& op, std::string_view key, const std::function<Tensor()>& make) const {
  const std::scoped_lock lock(shared_->mutex);
  Tensor& entry = shared_->entries[{op.index, std::string(key)}];
  if (!entry.defined()) entry = make();
  return entry;
}

void Plan::forget_shared() const {
  const std::scoped_lock lock(shared_->mutex);
  shared_->entries.clear();
}

size_t Plan::shared_bytes() const {
  const std::scoped_lock lock(shared_->mutex);
  size_t total = 0;
  for (const auto& [key, tensor] : shared_->entries) total += tensor.size_bytes();
  return total;
}

}  // namespace milrun
