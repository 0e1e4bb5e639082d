#include "golden/experiment/experiment.h"

#include <cmath>
#include <utility>

#include "base/caller.h"
#include "base/interrupt.h"
#include "base/system.h"
#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

size_t most_alternating_bytes() {
  return static_cast<size_t>(policy::kMostAlternatingShare * static_cast<double>(limits().memory_bytes));
}

Steps refusing(const std::function<Steps()>& run_source) try { return run_source(); } catch (const Error& error) {
  throw SourceRefusal(error.what());
}

}  // namespace

Experiment::Experiment(std::shared_ptr<const Program> program, SourceModel* source, RunOptions options,
                       Progress progress)
    : program_(std::move(program)),
      function_(program_->function(options.plan.function)),
      source_(source),
      options_(std::move(options)),
      progress_(std::move(progress)),
      producers_(producers_of(function_)) {
  options_.session.input_rounding = Rounding::kLeftToTheRun;
  has_weights_ = has_ops(Nature::kWeight);
}

bool Experiment::has_ops(Nature nature) const {
  return std::ranges::any_of(producers_,
                             [&](const Operation* op) { return op != nullptr && op->def->nature == nature; });
}

bool Experiment::is_constant(ValueId id) const {
  return producers_[id] != nullptr ? producers_[id]->def->nature == Nature::kWeight : function()[id].constant.defined();
}

Experiment::Form Experiment::form_for(Precision precision, bool is_observed) const {
  return {program_.get(), precision, has_weights_ && !is_observed && precision != Precision::kFp64};
}

Session& Experiment::session(Form form) {
  Runner& runner = bench_->runners[form];
  if (!runner.plan) {
    PlanOptions plan = options_.plan;
    plan.precision = form.precision;
    plan.weights = form.is_compressed ? PlanOptions::Weights::kCompressed : PlanOptions::Weights::kOnDemand;
    runner.plan = std::make_shared<const Plan>(program_, plan);
  }
  if (!runner.session) runner.session.emplace(runner.plan, options_.session);
  return *runner.session;
}

Tensor Experiment::constant(ValueId id) {
  return session(form_for(Precision::kFp64, /*is_observed=*/true)).plan().elements(id, options_.session.threads);
}

void Experiment::limit_time(double seconds) {
  constexpr double kLongest = 1e9;  // The clock's ticks must not overflow.
  bench_->deadline =
      std::chrono::steady_clock::now() + std::chrono::microseconds(std::llround(1e6 * std::min(seconds, kLongest)));
}

void Experiment::announce(Work work) const {
  InterruptCheck::poll();
  if (bench_->deadline && std::chrono::steady_clock::now() >= *bench_->deadline) throw OutOfTime();
  if (progress_) progress_(work);
}

void Experiment::make_room(std::optional<Form> spared) {
  for (auto& [form, runner] : bench_->runners) {
    if (spared == form || !runner.session) continue;
    const bool has_its_turn_soon =
        bench_->is_screening && spared && form.precision != Precision::kFp64 && spared->precision != Precision::kFp64;
    const size_t most = has_its_turn_soon ? most_alternating_bytes() : policy::kMostIdleBytes;
    if (runner.plan->shared_bytes() + runner.session->buffer_bytes() <= most) continue;
    runner.session.reset();
    runner.plan->forget_shared();
    os::return_freed_memory();  // What comes next has other sizes, and would be added to the holes that these leave.
  }
}

Steps Experiment::run(Work work, Precision precision, const Steps& inputs, Observers observers) {
  if (!observers.empty() || has_ops(Nature::kRandom)) return finish(work, {precision, inputs}, std::move(observers));
  announce(work);
  const Form form = form_for(precision, /*is_observed=*/false);
  make_room(form);
  State state;
  Steps outputs;
  for (const Features& step : inputs) outputs.push_back(session(form).run(step, state));
  return outputs;
}

void Experiment::advance(Work work, Checkpoint& run, Position until, Observers observers) {
  announce(work);
  const Form form = form_for(run.precision_, /*is_observed=*/true);
  make_room(form);
  Session& runner = session(form);
  const size_t end = function_.body.operations.size();
  while (run.position() < until && run.outputs_.size() < run.inputs_->size() && !observers.has_seen_enough()) {
    const int step = run.position().step;
    if (!std::exchange(run.is_within_step_, true)) {
      if (step > 0) announce(work);
      observers.begin_step(step, (*run.inputs_)[step]);
      PausedRun next = runner.start((*run.inputs_)[step], run.state_);
      next.random = std::move(run.run_.random);
      run.run_ = std::move(next);
    }
    runner.advance(run.run_, step < until.step ? end : until.op, observers);
    if (run.run_.next_op < end) continue;
    run.outputs_.push_back(runner.finish(run.run_, run.state_));
    run.is_within_step_ = false;
  }
}

Steps Experiment::finish(Work work, Checkpoint run, Observers observers) {
  advance(work, run, {static_cast<int>(run.inputs_->size())}, std::move(observers));
  return std::move(run.outputs_);
}

void Experiment::run_every_op(Work work, Precision precision, const Steps& inputs, Observer& observer) {
  announce(work);
  make_room();
  RunOptions options = options_;
  options.plan.precision = precision;
  options.plan.weights = PlanOptions::Weights::kComputed;
  options.session.runs_once = inputs.size() == 1;
  Session unfolded(std::make_shared<const Plan>(program_, options.plan), options.session);
  for (const Features& step : inputs) unfolded.run(step, &observer);
}

Steps Experiment::run_source(const Steps& inputs) {
  announce(Work::kRunSource);
  return refusing([&] { return source_->run(inputs); });
}

Steps Experiment::run_source_again(const Steps& inputs) {
  announce(Work::kRunSource);
  const auto run = [&] { return refusing([&] { return source_->run_again(inputs); }); };
  return source_memory_ != nullptr ? source_memory_->outputs_for(inputs, most_alternating_bytes(), run) : run();
}

std::optional<Steps> Experiment::run_source_at_fp64(const Steps& inputs) {
  announce(Work::kRunSourceAtFp64);
  make_room();
  return source_->run_at_fp64(inputs);
}

bool Experiment::trace_source(const Steps& inputs, bool at_fp64, SourceListener& listener) {
  announce(Work::kTraceSource);
  make_room();
  return source_->trace(inputs, at_fp64, listener);
}

std::optional<Steps> Experiment::run_source_in_training_mode(const Steps& inputs) {
  announce(Work::kFindMistake);
  return source_->run_in_training_mode(inputs);
}

std::optional<Retrace> Experiment::run_source_as_traced_with(const Features& example, const Steps& inputs) {
  announce(Work::kFindMistake);
  return source_->run_as_traced_with(example, inputs);
}

Features Experiment::source_weights() {
  announce(Work::kMatchWeights);
  return source_->weights();
}

Experiment Experiment::on_part(std::shared_ptr<const Program> part) const {
  RunOptions options = options_;
  options.plan.function.clear();
  return {std::move(part), nullptr, options, progress_};
}

Experiment Experiment::on_variant(std::shared_ptr<const Program> other) const {
  Experiment experiment(std::move(other), source_, options_, progress_);
  experiment.bench_ = bench_;
  // A packed copy of a large source's weights would not fit beside it.
  size_t bytes = 0;
  for (const Value& value : experiment.function_.values)
    bytes += value.constant.defined() ? value.constant.size_bytes() : 0;
  experiment.options_.session.runs_once = experiment.program_ != program_ && bytes > most_alternating_bytes();
  return experiment;
}

}  // namespace milrun::golden
