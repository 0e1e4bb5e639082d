#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/exec/paused_run.h"
#include "runtime/session/inputs.h"
#include "runtime/session/plan.h"

namespace milrun {

class Executor;
class Observer;

// The contents of a model's states, by name. One that is absent counts as zeros, so `State{}` is a fresh state.
using State = std::map<std::string, Tensor, std::less<>>;

struct SessionOptions {
  int threads = 0;    // 0 for every core. Results do not depend on it.
  uint64_t seed = 0;  // For random ops.
  // Lets go of each op's kernel and packed weights as soon as it has run. A second run would make them again.
  bool runs_once = false;
  Rounding input_rounding = Rounding::kAtOnce;
};

// All that a user chooses about how a model runs.
struct RunOptions {
  PlanOptions plan;
  SessionOptions session;
};

// Runs a plan many times, reusing its buffers and kernels. Use one session per thread.
class Session {
 public:
  explicit Session(std::shared_ptr<const Plan> plan, SessionOptions options = {});
  Session(Session&&) noexcept;
  ~Session();

  const Plan& plan() const { return *plan_; }

  // Inputs go by name, and are converted to the model's dtypes. Outputs come in the model's order, with a rank-0 one as
  // shape [1]. Floats have their declared dtype at the declared precision, and otherwise that of the precision.
  Features run(const Features& inputs, Observer* observer = nullptr) { return run(inputs, state_, observer); }
  // A run that fails leaves `state` as it was. It is updated in place, unless a copy of its tensors is held elsewhere.
  Features run(const Features& inputs, State& state, Observer* observer = nullptr);

  // The same in parts. `advance` goes on to the op at `until` in the function's own block, or until the observer has
  // seen enough; `finish` wants a run that has come to the end.
  PausedRun start(const Features& inputs, const State& state) const;
  void advance(PausedRun& run, size_t until, Observer& observer);
  Features finish(const PausedRun& run, State& state) const;

  // The state that the first form of `run` uses.
  State& state() { return state_; }
  // The memory kept for intermediate values.
  size_t buffer_bytes() const;

 private:
  std::vector<Datum> arguments_for(const Features& inputs, const State& state) const;
  Features outputs_from(std::vector<Datum> results) const;
  Executor& executor_for(const Observer* observer);
  Features execute(Executor& executor, const Features& inputs, State& state, Observer* observer);

  std::shared_ptr<const Plan> plan_;
  SessionOptions options_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Executor> optimized_;  // Made for the first run with no observer.
  // For the last observer that left some ops unwatched.
  std::unique_ptr<Schedule> partly_optimized_schedule_;
  std::unique_ptr<Executor> partly_optimized_;
  std::vector<bool> watched_;
  bool may_optimize_ = true;
  State state_;
};

}  // namespace milrun
