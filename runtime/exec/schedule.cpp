#include "runtime/exec/schedule.h"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "kernels/tuned/threads.h"
#include "runtime/exec/executor.h"

namespace milrun {

std::string_view name_of(Precision precision) {
  constexpr std::string_view kNames[] = {"declared", "fp32", "fp64", "ane"};
  return kNames[static_cast<int>(precision)];
}

std::string_view name_of(KernelSet kernels) { return kernels == KernelSet::kTuned ? "tuned" : "reference"; }

Schedule::Schedule(std::shared_ptr<const Program> program, PlanOptions options)
    : program_(std::move(program)),
      options_(std::move(options)),
      function_(program_->function(options_.function)),
      constants_(function_.values.size()),
      on_demand_(function_.values.size()),
      dead_after_(function_.operation_count),
      replaced_states_(function_.operation_count) {
  for (size_t id = 0; id < constants_.size(); ++id) {
    const Tensor& constant = function_.values[id].constant;
    if (constant.defined() || constant.is_outline()) constants_[id] = constant;
  }
  if (options_.weights != PlanOptions::Weights::kComputed) fold_weights();
  find_lifetimes(function_.body);
  if (!function_.interface.states.empty()) find_replaced_states(function_.body);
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
  return is_float(declared) && !keeps_declared_dtypes(options_.precision) ? working_dtype(declared) : declared;
}

// An fp64 run serves a verdict, which must not hold every weight at fp64 at once.
bool Schedule::may_cache(ValueId id) const {
  constexpr int64_t kLargestWidened = 4096;
  const Datum* datum = constant(id);
  if (datum == nullptr) return false;
  return options_.precision != Precision::kFp64 || std::get<Tensor>(*datum).count() <= kLargestWidened;
}

Tensor Schedule::elements(ValueId id, int threads) const {
  if (on_demand(id) == nullptr) return constant(id) != nullptr ? std::get<Tensor>(*constant(id)) : Tensor();
  const tuned::ThreadLimit limit(threads);
  const Operation& op = *on_demand(id);
  const auto position = std::ranges::find(op.results, id) - op.results.begin();
  return std::get<Tensor>(Executor(*this, /*seed=*/0).expand(op)[position]);
}

void Schedule::fold_weights() {
  constexpr int64_t kSmallWeight = 4096;
  // A plan to predict with keeps up to so many elements expanded, since it can then pack them once.
  constexpr int64_t kSmallModel = 64 << 20;
  const auto count_of = [&](ValueId id) {
    return function_[id].type.has_static_shape() ? function_[id].type.shape->count() : 0;
  };
  std::vector<const Operation*> weights;
  std::unordered_set<ValueId> outputs(function_.body.outputs.begin(), function_.body.outputs.end());
  double total = 0;
  for_each_operation(function_.body, [&](const Operation& op) {
    for (const Block& nested : op.blocks) outputs.insert(nested.outputs.begin(), nested.outputs.end());
    const auto is_known = [&](ValueId id) { return constant(id) != nullptr || on_demand(id) != nullptr; };
    if (op.def->nature != Nature::kWeight || !std::ranges::all_of(op.arguments, is_known, &Argument::value)) return;
    weights.push_back(&op);
    for (const ValueId id : op.results) on_demand_[id] = &op;
    total += static_cast<double>(count_of(op.results[0]));
  });

  using enum PlanOptions::Weights;
  const bool folds_all = options_.weights == kExpanded || (options_.weights == kCompressed && total <= kSmallModel);
  Executor executor(*this, /*seed=*/0);
  for (const Operation* op : weights) {
    const bool is_output = std::ranges::any_of(op->results, [&](ValueId id) { return outputs.contains(id); });
    const int64_t count = count_of(op->results[0]);
    // coremltools can give a palette a table for each column of a group, which saves no memory to begin with.
    const int lut = op->find_argument("lut");
    const bool saves_nothing =
        options_.weights == kCompressed && lut >= 0 && 2 * count_of(op->arguments[lut].value) >= count;
    if (!folds_all && !is_output && !saves_nothing && count > kSmallWeight) continue;
    std::vector<Datum> results = executor.expand(*op);
    for (size_t i = 0; i < results.size(); ++i) {
      constants_[op->results[i]] = std::move(results[i]);
      on_demand_[op->results[i]] = nullptr;
    }
  }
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

void Schedule::find_replaced_states(const Block& block) {
  const auto argument = [](const Operation& op, std::string_view name) {
    return op.arguments[op.find_argument(name)].value;
  };
  std::unordered_map<ValueId, ValueId> destinations;  // The state that a value goes to.
  const auto note_read = [&](const Operation& op) {
    if (op.def->role != Role::kReadState) return;
    std::erase_if(destinations, [&](const auto& entry) { return entry.second == argument(op, "input"); });
  };
  for (const Operation& op : block.operations | std::views::reverse) {
    note_read(op);
    for (const Block& nested : op.blocks) {
      for_each_operation(nested, note_read);
      find_replaced_states(nested);
    }
    if (op.def->role == Role::kWriteState) destinations[argument(op, "data")] = argument(op, "input");
    if (op.results.size() != 1 || !destinations.contains(op.results[0])) continue;
    const ValueId state = destinations[op.results[0]];
    replaced_states_[op.index] = state;
    for (const Argument& given : op.arguments) destinations[given.value] = state;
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
