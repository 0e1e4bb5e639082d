#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/session/session.h"

namespace milrun::python {

// A state that threads may share: runs on it take turns.
struct SharedState {
  State contents;
  std::mutex mutex;
};

// Runs one function from any number of threads. It plans on first use, and keeps a session for each concurrent run.
class Predictor {
 public:
  Predictor(std::shared_ptr<const Program> program, const RunOptions& options);

  const Function& function() const { return function_; }

  // The outputs, then the `intermediates` (all of them if absent). They share no memory with anything else.
  Features predict(Features inputs, SharedState* state, const std::optional<std::vector<std::string>>& intermediates);

  Tensor read_state(SharedState& state, const std::string& name) const;
  void write_state(SharedState& state, const std::string& name, const Tensor& value) const;

 private:
  struct Sessions {
    std::shared_ptr<const Plan> plan;
    std::list<Session> idle;
  };

  std::list<Session> take_session(PlanOptions::Weights weights);
  const Type& state_type(const std::string& name) const;
  DType rounding_dtype(DType declared) const;

  std::shared_ptr<const Program> program_;
  const Function& function_;
  RunOptions options_;
  std::mutex mutex_;
  std::map<PlanOptions::Weights, Sessions> sessions_;
};

}  // namespace milrun::python
