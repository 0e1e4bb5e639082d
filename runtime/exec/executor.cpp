#include "runtime/exec/executor.h"

#include <cstring>
#include <utility>

#include "base/interrupt.h"
#include "base/limits.h"
#include "kernels/reference/neural_engine.h"
#include "kernels/tuned/convert.h"
#include "kernels/tuned/neural_engine.h"
#include "kernels/tuned/scratch.h"
#include "runtime/device/estimate.h"
#include "runtime/ir/mapping.h"

namespace milrun {
namespace {

// What is known of so many ops stays in the cache, unless their own data sweeps it out, and then they are not small.
constexpr size_t kMostCachedOps = 256;

// Already names its op, so the ops that enclose it pass it on as it is.
struct OperationError : Error {
  explicit OperationError(const Error& error) : Error(error) {}
};

const Tensor& bound_tensor(std::span<const Call::Operand> operands, const Call::Binding& binding) {
  return binding.argument < 0 ? *binding.default_value : std::get<Tensor>(*operands[binding.argument].datum);
}

Tensor converted_constant(const Tensor& constant, DType dtype) {
  Tensor converted = constant.as(dtype);
  release_mapped_pages(constant);
  return converted;
}

// Small ones would cost more to map again than they take.
void release_large_constants(const Function& function, const Operation& op) {
  constexpr size_t kLeastBytes = 4 << 20;
  for (const Argument& argument : op.arguments) {
    const Tensor& constant = function[argument.value].constant;
    if (constant.size_bytes() >= kLeastBytes) release_mapped_pages(constant);
  }
}

void fetch(const void* data, size_t size_bytes) {
  for (size_t offset = 0; offset < size_bytes; offset += 64) __builtin_prefetch(tuned::skip_bytes(data, offset));
}

template <class T>
void fetch(std::span<T> items) {
  fetch(items.data(), items.size_bytes());
}

// Assigning an empty one would clear all of its bytes, which takes as long as a small op.
void release(Datum& slot) {
  if (auto* tensor = std::get_if<Tensor>(&slot)) {
    const Tensor dropped = std::move(*tensor);
  } else {
    slot = {};
  }
}

bool is_replaced(const Datum& original, const Datum& seen) {
  const auto* before = std::get_if<Tensor>(&original);
  const auto* after = std::get_if<Tensor>(&seen);
  return before != nullptr && (after == nullptr || before->data() != after->data());
}

}  // namespace

Executor::Executor(const Schedule& schedule, uint64_t seed, bool runs_once)
    : Executor(schedule, std::make_shared<Resources>(seed, runs_once)) {}

Executor::Executor(const Schedule& schedule, const Executor& sibling, std::vector<bool> watched)
    : Executor(schedule, sibling.resources_) {
  watched_ = std::move(watched);
  watched_->resize(function_.operation_count);
}

Executor::Executor(const Schedule& schedule, std::shared_ptr<Resources> resources)
    : schedule_(schedule),
      function_(schedule.function()),
      resources_(std::move(resources)),
      slots_(function_.values.size()),
      steps_(function_.operation_count) {}

std::vector<Datum> Executor::run(std::vector<Datum>& inputs, Observer* observer, StateJournal& journal) try {
  const Block& body = function_.body;
  observer_ = observer;
  journal_ = &journal;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (function_[body.inputs[i]].type.kind == Type::Kind::kState) states_[body.inputs[i]] = inputs[i];
  }
  std::vector<Datum> outputs = run_on(body, inputs);
  for (size_t i = 0; i < inputs.size() && !states_.empty(); ++i) {
    if (auto written = states_.extract(body.inputs[i])) inputs[i] = std::move(written.mapped());
  }
  return outputs;
} catch (...) {
  std::ranges::fill(slots_, Datum());
  states_.clear();
  throw;
}

void Executor::advance(PausedRun& run, size_t until, Observer& observer) {
  const Block& body = function_.body;
  observer_ = &observer;
  journal_ = nullptr;
  std::ranges::fill(slots_, Datum());  // A run that failed may have left some behind.
  for (auto& [id, value] : std::exchange(run.values, {})) slots_[id] = std::move(value);
  states_ = std::move(run.states);
  resources_->random = std::move(run.random);

  while (run.next_op < until && !observer.has_seen_enough()) run_in_turn(body, body.operations[run.next_op++]);

  for (ValueId id = 0; id < std::ssize(slots_); ++id) {
    const auto* tensor = std::get_if<Tensor>(&slots_[id]);
    if (tensor == nullptr || tensor->defined()) run.values[id] = std::exchange(slots_[id], {});
  }
  run.states = std::exchange(states_, {});
  run.random = std::exchange(resources_->random, {});
}

std::vector<Datum> Executor::evaluate(const Operation& op, std::span<const Call::Operand> operands) {
  Step step;
  compute(op, operands, step);
  std::vector<Datum> results;
  for (const ValueId id : op.results) results.push_back(std::exchange(slots_[id], {}));
  return results;
}

std::vector<Datum> Executor::expand(const Operation& weight) {
  Step step;
  run_operation(weight, step, /*is_observed=*/false);
  std::vector<Datum> results;
  for (const ValueId id : weight.results) results.push_back(std::exchange(slots_[id], {}));
  return results;
}

Random& Executor::random(const Operation& op) {
  return resources_->random.try_emplace(op.index, derive_seed(resources_->seed, op.index)).first->second;
}

const Datum& Executor::datum(ValueId id) const {
  const Datum* constant = schedule_.constant(id);
  return constant != nullptr ? *constant : slots_[id];
}

std::vector<Datum> Executor::run_on(const Block& block, std::span<Datum> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) slots_[block.inputs[i]] = std::move(inputs[i]);
  for (size_t i = 0; i < block.operations.size(); ++i) {
    if (block.operations.size() > kMostCachedOps) fetch_ahead(std::span(block.operations).subspan(i));
    run_in_turn(block, block.operations[i]);
  }
  std::vector<Datum> outputs;
  outputs.reserve(block.outputs.size());
  for (const ValueId id : block.outputs) outputs.push_back(datum(id));
  if (&block == &function_.body) {
    for (const ValueId id : block.inputs) release(slots_[id]);
    for (const ValueId id : block.outputs) release(slots_[id]);
  }
  return outputs;
}

// A language model's weights sweep all else out of the caches on every step, and its many small ops would each wait
// for memory a dozen times. What is known of an op leads to the rest, so it comes in three stages.
void Executor::fetch_ahead(std::span<const Operation> ops) const {
  if (ops.size() <= 6) return;
  fetch(&ops[6], sizeof(Operation));

  const Operation& later = ops[4];
  fetch(&steps_[later.index], sizeof(Step));
  fetch(std::span(later.results));

  const Operation& soon = ops[2];
  const Step& step = steps_[soon.index];
  fetch(std::span(step.operands));
  fetch(std::span(step.layouts));
  fetch(std::span(step.result_shapes));
  fetch(std::span(step.result_dtypes));
  fetch(std::span(step.request.bindings));
  fetch(std::span(step.converted));
  fetch(step.dead_after);
  if (!soon.results.empty()) fetch(&slots_[soon.results[0]], sizeof(Datum));
}

void Executor::run_in_turn(const Block& block, const Operation& op) {
  InterruptCheck::poll();
  Step& step = steps_[op.index];
  if (!std::exchange(step.is_scheduled, true)) {
    step.runs_in_turn = !schedule_.is_folded(op) && !schedule_.is_on_demand(op);
    step.dead_after = schedule_.dead_after(op);
  }
  if (step.runs_in_turn) run_operation(op, step, is_watched(op));
  for (const ValueId id : step.dead_after) release(slots_[id]);
  if (resources_->runs_once && &block == &function_.body) forget_kernels(op);
}

bool Executor::is_watched(const Operation& op) const {
  return observer_ != nullptr && (watched_ ? (*watched_)[op.index] : observer_->watches(op));
}

void Executor::run_operation(const Operation& op, Step& step, bool is_observed) {
  for (size_t i = step.operands.size(); i < op.arguments.size(); ++i) {
    const ValueId id = op.arguments[i].value;
    step.operands.push_back({.datum = &datum(id), .is_constant = schedule_.may_cache(id)});
    if (schedule_.on_demand(id) != nullptr) step.weights_on_demand.push_back(id);
  }
  for (const ValueId id : step.weights_on_demand) {
    if (std::get<Tensor>(slots_[id]).defined()) continue;
    const Operation& weight = *schedule_.on_demand(id);
    run_operation(weight, steps_[weight.index], /*is_observed=*/false);
    release_large_constants(function_, weight);
  }
  if (is_observed) {
    run_observed(op, step);
  } else {
    compute(op, step.operands, step);
  }
  for (const ValueId id : step.weights_on_demand) {
    for (const ValueId result : schedule_.on_demand(id)->results) slots_[result] = {};
  }
}

void Executor::forget_kernels(const Operation& op) {
  steps_[op.index] = {};
  for (const Block& block : op.blocks)
    for_each_operation(block, [&](const Operation& inner) { steps_[inner.index] = {}; });
  schedule_.forget_shared();
}

void Executor::run_observed(const Operation& op, Step& step) {
  std::vector<Datum> arguments;
  for (const Call::Operand& operand : step.operands) arguments.push_back(*operand.datum);
  observer_->before(op, arguments);

  // A kept kernel may have a constant built in, so a replaced one gets a step of its own.
  std::vector<Call::Operand> operands = step.operands;
  bool constant_replaced = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].is_constant && is_replaced(*operands[i].datum, arguments[i])) {
      operands[i].is_constant = false;
      constant_replaced = true;
    }
    operands[i].datum = &arguments[i];
  }
  Step own_step;
  compute(op, operands, constant_replaced ? own_step : step);

  Call call(function_, op, operands, this);
  for (const ValueId id : op.results) call.results().push_back(std::move(slots_[id]));
  observer_->after(call);
  for (size_t i = 0; i < op.results.size(); ++i) slots_[op.results[i]] = std::move(call.results()[i]);
}

// Leaves the results in their slots.
void Executor::compute(const Operation& op, std::span<const Call::Operand> operands, Step& step) try {
  if (op.def->nature == Nature::kControl) {
    Call call(function_, op, operands, this);
    op.def->execute(call);
    require(call.results().size() == op.results.size(), "it gave ", call.results().size(), " results, but declares ",
            op.results.size());
    for (size_t i = 0; i < op.results.size(); ++i) slots_[op.results[i]] = std::move(call.results()[i]);
    return;
  }
  const auto unchanged = [&](const Layout& layout) {
    const auto& tensor = std::get<Tensor>(*operands[layout.argument].datum);
    return tensor.dtype() == layout.dtype && tensor.shape() == layout.shape &&
           (!layout.elements || std::memcmp(layout.elements->data(), tensor.data(), tensor.size_bytes()) == 0);
  };
  if (!step.reusable || !std::ranges::all_of(step.layouts, unchanged)) prepare(op, operands, step);

  if (op.def->nature == Nature::kView) {
    slots_[op.results[0]] = std::get<Tensor>(*operands[step.viewed_argument].datum).reshaped(step.result_shapes[0]);
  } else if (step.kernel) {
    run_tuned(op, operands, step);
  } else {
    run_reference(op, operands, step);
  }
} catch (const OperationError&) {
  throw;
} catch (const Error& error) {
  throw OperationError(Call(function_, op, operands, this).explained(error));
} catch (const LimitReached& limit) {
  throw LimitReached(describe(function_, op), ": ", limit.what());
}

void Executor::prepare(const Operation& op, std::span<const Call::Operand> operands, Step& step) {
  Call call(function_, op, operands, this);
  if (op.def->nature == Nature::kView) step.viewed_argument = op.find_argument(op.def->parameters[0].name);
  step.reusable = false;
  step.result_shapes = op.def->shapes(call);
  require(step.result_shapes.size() == op.results.size(), "its arguments give ", step.result_shapes.size(),
          " results, but it declares ", op.results.size());
  // Some kernels build a table as long as an axis, so none is made for a result that is too large, or empty.
  bool has_elements = false;
  for (int i = 0; i < std::ssize(op.results); ++i) {
    const int64_t count = step.result_shapes[i].checked_count();
    require_tensor_size(byte_size(call.result_dtype(i), count));
    has_elements |= count > 0;
  }
  call.set_results(step.result_shapes, rounding_after_kernel(call, 0));

  step.kernel = has_elements ? make_kernel(call) : [](const Operands&) {};
  step.request = call.take_request();
  step.result_dtypes.clear();
  for (int i = 0; i < std::ssize(op.results); ++i) {
    step.result_dtypes.push_back({step.request.written_dtype.value_or(working_dtype(call.result_dtype(i))),
                                  step.request.kernel_rounds ? std::nullopt : rounding_after_kernel(call, i)});
  }
  step.converted.assign(step.request.bindings.size(), Tensor());
  for (size_t i = 0; step.kernel && i < step.converted.size(); ++i) {
    const Call::Binding& binding = step.request.bindings[i];
    if (binding.argument >= 0 && !call.operands()[binding.argument].is_constant) continue;
    const Tensor& constant = bound_tensor(operands, binding);
    step.converted[i] = constant.dtype() == binding.dtype
                            ? constant
                            : call.shared(str("argument ", binding.argument, " ", i, " as ", binding.dtype),
                                          [&] { return converted_constant(constant, binding.dtype); });
  }

  bool is_comparable = true;
  step.layouts.clear();
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    if (call.operands()[i].is_constant) continue;
    const auto& tensor = std::get<Tensor>(*call.operands()[i].datum);
    Layout& layout = step.layouts.emplace_back(Layout{i, tensor.dtype(), std::nullopt, tensor.shape()});
    if (std::ranges::count(call.computed_values_read(), i) == 0) continue;
    is_comparable &= tensor.dtype() == kInt32 && tensor.count() <= Shape::kMaxRank;
    if (is_comparable) std::memcpy(layout.elements.emplace().data(), tensor.data(), tensor.size_bytes());
  }
  step.reusable = is_comparable;
}

// Empty for the op's reference kernel.
Kernel Executor::make_kernel(Call& call) {
  const OpDef& def = *call.op().def;
  const bool is_tuned = schedule_.options().kernels == KernelSet::kTuned;
  if (schedule_.options().precision == Precision::kAne && def.nature == Nature::kArithmetic) {
    if (producers_.empty()) producers_ = producers_of(function_);
    if (Kernel kernel = ane::estimate(call, producers_, is_tuned ? tuned::kNeuralEngine : ref::kNeuralEngine))
      return kernel;
  }
  return is_tuned && def.tuned ? def.tuned(call) : Kernel();
}

// What is left to do after a tuned kernel, which computes in the working dtype and writes a bool as 0 or 1.
std::optional<DType> Executor::rounding_after_kernel(const Call& call, int result) const {
  const Nature nature = call.op().def->nature;
  const DType declared = call.result_dtype(result);
  const DType target = nature == Nature::kWeight ? declared : schedule_.rounding_dtype(declared);
  const bool due = nature != Nature::kExact && declared != kBool && target != working_dtype(declared);
  return due ? std::optional(target) : std::nullopt;
}

void Executor::run_reference(const Operation& op, std::span<const Call::Operand> operands, const Step& step) {
  Call call(function_, op, operands, this);
  call.set_results(step.result_shapes, std::nullopt);
  op.def->reference(call);
  for (int i = 0; i < std::ssize(op.results); ++i) {
    if (op.def->nature == Nature::kWeight) {
      slots_[op.results[i]] = std::move(call.results()[i]);
      continue;
    }
    const ref::Out exact = call.out(i);
    const DType held = working_dtype(call.result_dtype(i));
    const DType target = schedule_.rounding_dtype(call.result_dtype(i));
    if (target != held) tuned::round_in_place(exact.begin(), kFp64, target, exact.size());
    Tensor result = resources_->pool.take(held, exact.shape());
    tuned::convert(exact.begin(), kFp64, result.mutable_data(), held, exact.size());
    slots_[op.results[i]] = std::move(result);
  }
}

void Executor::take_views(const Operation& op, const Step& step, const Tensor& whole) {
  for (size_t i = 0; i < op.results.size(); ++i) {
    const void* start = tuned::skip_bytes(whole.data(), byte_size(whole.dtype(), step.request.view_offsets[i]));
    slots_[op.results[i]] = Tensor(whole.dtype(), step.result_shapes[i], {whole.storage(), start});
  }
  temporaries_.clear();
}

// The argument into which the op may write its result, since nothing can read the old elements again.
const Tensor* Executor::overwritable(const Operation& op, const Step& step) const {
  const Call::Binding& binding = step.request.bindings[step.request.overwritten.index];
  const ValueId id = op.arguments[binding.argument].value;
  const ValueId state = *schedule_.state_replaced_by(op);
  const StateMemory* memory = StateMemory::of(slots_[id]);
  if (memory == nullptr || std::ranges::count(schedule_.dead_after(op), id) == 0) return nullptr;
  const auto& x = std::get<Tensor>(slots_[id]);
  if (x.dtype() != binding.dtype || std::ranges::count(op.arguments, id, &Argument::value) > 1) return nullptr;
  const int known_holders = 1 + int{StateMemory::of(states_.at(state)) == memory} +
                            int{StateMemory::of(slots_[state]) == memory} +
                            int{journal_ != nullptr && journal_->is_lent(x)};
  return x.storage().use_count() == known_holders ? &x : nullptr;
}

Tensor Executor::memory_for_result(const Operation& op, const Step& step, int result) {
  const bool updates_state = step.request.overwritten && schedule_.state_replaced_by(op) && !is_watched(op);
  if (const Tensor* x = updates_state ? overwritable(op, step) : nullptr) {
    if (journal_ != nullptr) journal_->record(*x, step.request.backup, {input_pointers_.data(), nullptr, nullptr});
    return *x;
  }
  Tensor fresh = resources_->pool.take(step.result_dtypes[result].held, step.result_shapes[result]);
  if (updates_state) fresh = StateMemory::adopt(fresh);
  return fresh;
}

void Executor::run_tuned(const Operation& op, std::span<const Call::Operand> operands, const Step& step) {
  input_pointers_.clear();
  for (size_t i = 0; i < step.converted.size(); ++i) {
    const Call::Binding& binding = step.request.bindings[i];
    const Tensor* tensor = step.converted[i].defined() ? &step.converted[i] : &bound_tensor(operands, binding);
    if (tensor->dtype() != binding.dtype) {
      Tensor& copy = temporaries_.emplace_back(resources_->pool.take(binding.dtype, tensor->shape()));
      tuned::convert(tensor->data(), tensor->dtype(), copy.mutable_data(), copy.dtype(), copy.count());
      tensor = &copy;
    }
    if (step.request.viewed.index == static_cast<int>(i)) return take_views(op, step, *tensor);
    input_pointers_.push_back(tensor->data());
  }
  output_pointers_.clear();
  for (int i = 0; i < std::ssize(op.results); ++i) {
    Tensor result = memory_for_result(op, step, i);
    output_pointers_.push_back(result.mutable_data());
    slots_[op.results[i]] = std::move(result);
  }
  const size_t scratch_bytes = step.request.scratch_bytes;
  const std::shared_ptr<std::byte> scratch = scratch_bytes > 0 ? resources_->pool.take_bytes(scratch_bytes) : nullptr;

  step.kernel(Operands(input_pointers_.data(), output_pointers_.data(), scratch.get()));

  temporaries_.clear();
  for (int i = 0; i < std::ssize(op.results); ++i) {
    if (const std::optional<DType> target = step.result_dtypes[i].rounding) {
      auto& result = std::get<Tensor>(slots_[op.results[i]]);
      tuned::round_in_place(result.mutable_data(), result.dtype(), *target, result.count());
    }
  }
}

}  // namespace milrun
