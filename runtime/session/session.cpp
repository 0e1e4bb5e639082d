#include "runtime/session/session.h"

#include "kernels/tuned/threads.h"
#include "runtime/exec/executor.h"
#include "runtime/passes/rewrite.h"

namespace milrun {
namespace {

Tensor state_contents(const Value& value, const State& state) {
  const auto found = state.find(value.name);
  if (found == state.end()) return Tensor::zeros(value.type.dtype, value.type.shape.value());
  require(value.type.admits(found->second.shape()), "state '", value.name, "' has shape ", found->second.shape(),
          ", but the model wants ", value.type);
  return found->second;
}

}  // namespace

Session::Session(std::shared_ptr<const Plan> plan, SessionOptions options)
    : plan_(std::move(plan)),
      options_(options),
      executor_(std::make_unique<Executor>(*plan_, options.seed, options.runs_once)) {}

Session::Session(Session&&) noexcept = default;
Session::~Session() = default;

Features Session::run(const Features& inputs, State& state, Observer* observer) {
  const tuned::ThreadLimit threads(options_.threads);
  plan_->mapped_weights().require_unchanged();  // The passes read weights too.
  try {
    return execute(executor_for(observer), inputs, state, observer);
  } catch (const DeclaredShapeRefuted&) {
    may_optimize_ = false;
    optimized_.reset();
    partly_optimized_.reset();
  }
  return execute(*executor_, inputs, state, observer);
}

PausedRun Session::start(const Features& inputs, const State& state) const {
  const Function& function = plan_->function();
  const std::vector<Datum> arguments = arguments_for(inputs, state);
  PausedRun run;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ValueId id = function.body.inputs[i];
    run.values[id] = arguments[i];
    if (function[id].type.kind == Type::Kind::kState) run.states[id] = arguments[i];
  }
  return run;
}

void Session::advance(PausedRun& run, size_t until, Observer& observer) {
  const tuned::ThreadLimit threads(options_.threads);
  plan_->mapped_weights().while_unchanged([&] { executor_->advance(run, until, observer); });
}

Features Session::finish(const PausedRun& run, State& state) const {
  const Function& function = plan_->function();
  std::vector<Datum> results;
  for (const ValueId id : function.body.outputs) {
    results.push_back(plan_->constant(id) != nullptr ? *plan_->constant(id) : run.values.at(id));
  }
  for (const auto& [id, contents] : run.states) state[function[id].name] = std::get<Tensor>(contents);
  return outputs_from(std::move(results));
}

std::vector<Datum> Session::arguments_for(const Features& inputs, const State& state) const {
  const Function& function = plan_->function();
  const Features accepted = accept_inputs(function, inputs, options_.input_rounding);
  std::vector<Datum> arguments;
  for (const ValueId id : function.body.inputs) {
    const Value& value = function[id];
    Tensor given = value.type.is_tensor() ? find_feature(accepted, value.name)->tensor() : state_contents(value, state);
    if (value.type.is_tensor() && given.dtype() != value.type.dtype)
      given = given.as(plan_->rounding_dtype(value.type.dtype));
    arguments.emplace_back(given.as(plan_->working_dtype(value.type.dtype)));
  }
  return arguments;
}

Features Session::outputs_from(std::vector<Datum> results) const {
  const Function& function = plan_->function();
  Features outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    if (auto* tensor = std::get_if<Tensor>(&results[i])) {
      *tensor = tensor->as(plan_->rounding_dtype(function[function.body.outputs[i]].type.dtype));
      if (tensor->rank() == 0) *tensor = tensor->reshaped({1});
    }
    outputs.push_back({function.interface.outputs[i].name, std::move(results[i])});
  }
  return outputs;
}

Executor& Session::executor_for(const Observer* observer) {
  if (!may_optimize_ || !plan_->options().allows_passes()) return *executor_;
  std::vector<bool> watched;
  if (observer != nullptr) {
    watched.resize(plan_->function().operation_count);
    bool watches_all = true;
    for_each_operation(plan_->function().body, [&](const Operation& op) {
      watched[op.index] = observer->watches(op);
      watches_all &= watched[op.index];
    });
    if (watches_all) return *executor_;
  }
  if (std::ranges::count(watched, true) == 0) {
    if (!optimized_) optimized_ = std::make_unique<Executor>(plan_->optimized(), *executor_, watched);
    return *optimized_;
  }
  if (!partly_optimized_ || watched != watched_) {
    partly_optimized_.reset();
    partly_optimized_schedule_ = plan_->optimized_around(watched);
    partly_optimized_ = std::make_unique<Executor>(*partly_optimized_schedule_, *executor_, watched);
    watched_ = std::move(watched);
  }
  return *partly_optimized_;
}

Features Session::execute(Executor& executor, const Features& inputs, State& state, Observer* observer) {
  const Function& function = plan_->function();
  StateJournal journal;
  for (auto& [name, contents] : state) journal.lend(contents);
  try {
    std::vector<Datum> arguments = arguments_for(inputs, state);
    Features outputs;
    plan_->mapped_weights().while_unchanged(
        [&] { outputs = outputs_from(executor.run(arguments, observer, journal)); });
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Value& value = function[function.body.inputs[i]];
      if (value.type.kind == Type::Kind::kState) state[value.name] = std::get<Tensor>(std::move(arguments[i]));
    }
    return outputs;
  } catch (...) {
    journal.undo();
    throw;
  }
}

size_t Session::buffer_bytes() const { return executor_->buffer_bytes(); }

}  // namespace milrun
