#pragma once

#include <chrono>
#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "golden/experiment/source_memory.h"
#include "runtime/exec/observer.h"
#include "runtime/session/session.h"

namespace milrun::golden {

// What a run is for.
enum class Work : uint8_t {
  kRunSource,
  kRunSourceAtFp64,
  kRunModel,
  kRunAtFp64,
  kScreen,
  kMeasureNoise,
  kFindUndetermined,
  kFindTies,
  kMatchWeights,
  kFindOverflow,
  kWatchSums,
  kCheckKernels,
  kFindMistake,
  kTraceModel,
  kTraceSource,
  kConfirmCulprit,
  kFindCorrection,
  kFindFix,
  kMeasureCosts,
};

// Called before each run. An exception thrown here cancels the work.
using Progress = std::function<void(Work)>;

// Thrown where the source raises on a sample. That is not the program's fault.
struct SourceRefusal : Error {
  using Error::Error;
};

// Thrown once the time limit has passed. Like any limit it is no `Error`, so no search takes it for evidence.
struct OutOfTime : std::exception {};

// The place before an op of the function's own block, in one step of a sample.
struct Position {
  int step = 0;
  size_t op = 0;

  auto operator<=>(const Position&) const = default;
};

// A run over the steps of a sample that stands at some position. Each copy can go on by itself, with other observers.
class Checkpoint {
 public:
  // `inputs` must outlive it.
  Checkpoint(Precision precision, const Steps& inputs) : precision_(precision), inputs_(&inputs) {}

  Precision precision() const { return precision_; }
  Position position() const { return {static_cast<int>(outputs_.size()), is_within_step_ ? run_.next_op : 0}; }

 private:
  friend class Experiment;

  Precision precision_;
  const Steps* inputs_;
  Steps outputs_;
  State state_;
  PausedRun run_;
  bool is_within_step_ = false;
};

// A program and its source, and the only thing in the harness that runs either. Every run starts from a fresh state,
// and draws the same random numbers.
class Experiment {
 public:
  // `source` may be null. The precision of `options` is the one on trial.
  Experiment(std::shared_ptr<const Program> program, SourceModel* source, RunOptions options, Progress progress = {});

  const std::shared_ptr<const Program>& program() const { return program_; }
  const Function& function() const { return function_; }
  const RunOptions& options() const { return options_; }
  Precision precision_on_trial() const { return options_.plan.precision; }
  uint64_t seed() const { return options_.session.seed; }

  // The operation that gives a value; null for an input or a constant.
  const Operation* producer(ValueId id) const { return producers_[id]; }
  const Producers& producers() const { return producers_; }
  bool has_ops(Nature nature) const;
  // A stored constant or a decompressed weight.
  bool is_constant(ValueId id) const;
  // The elements of such a value, which are not kept; not `defined` for any other.
  Tensor constant(ValueId id);

  // From now on, a run that would begin after so many seconds throws `OutOfTime`.
  void limit_time(double seconds);

  // While many samples take turns at the same few plans, those keep their packed weights.
  void set_screening(bool is_screening) { bench_->is_screening = is_screening; }

  Steps run(Work work, Precision precision, const Steps& inputs, Observers observers = {});
  // Goes on to `until`, or until an observer has seen enough.
  void advance(Work work, Checkpoint& run, Position until, Observers observers);
  Steps finish(Work work, Checkpoint run, Observers observers);
  // A run in which the `constexpr_*` ops take part like any other.
  void run_every_op(Work work, Precision precision, const Steps& inputs, Observer& observer);

  // Null if there is none. It is for questions that need no run.
  SourceModel* source() const { return source_; }
  Steps run_source(const Steps& inputs);
  // For one sample of many.
  Steps run_source_again(const Steps& inputs);
  void remember_source_in(SourceMemory* memory) { source_memory_ = memory; }
  std::optional<Steps> run_source_at_fp64(const Steps& inputs);
  bool trace_source(const Steps& inputs, bool at_fp64, SourceListener& listener);
  std::optional<Steps> run_source_in_training_mode(const Steps& inputs);
  std::optional<Retrace> run_source_as_traced_with(const Features& example, const Steps& inputs);
  Features source_weights();

  // For a part of this program, with no source. It runs in the same way, and reports to the same caller.
  Experiment on_part(std::shared_ptr<const Program> part) const;
  // For this program with other constants. The two share their source, their time limit and their room.
  Experiment on_variant(std::shared_ptr<const Program> other) const;

 private:
  // A run that nobody observes reads compressed weights as they are.
  struct Form {
    const Program* program;
    Precision precision;
    bool is_compressed;
    auto operator<=>(const Form&) const = default;
  };
  struct Runner {
    std::shared_ptr<const Plan> plan;
    std::optional<Session> session;
  };
  struct Bench {
    std::map<Form, Runner> runners;
    bool is_screening = false;
    std::optional<std::chrono::steady_clock::time_point> deadline;
  };

  Form form_for(Precision precision, bool is_observed) const;
  Session& session(Form form);
  void announce(Work work) const;
  // Lets go of large packed weights and buffers, as before a costly run of something else.
  void make_room(std::optional<Form> spared = {});

  std::shared_ptr<const Program> program_;
  const Function& function_;
  SourceModel* source_;
  SourceMemory* source_memory_ = nullptr;
  RunOptions options_;
  Progress progress_;
  Producers producers_;
  bool has_weights_ = false;
  std::shared_ptr<Bench> bench_ = std::make_shared<Bench>();
};

}  // namespace milrun::golden
