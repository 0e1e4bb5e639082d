#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "golden/parity.h"
#include "runtime/exec/observer.h"
#include "runtime/exec/session.h"

namespace milrun::golden {

// An observer that also knows which step is running.
class Watcher : public Observer {
 public:
  virtual void begin_step(int /*step*/, const Features& /*inputs*/) {}
};

// Each sees what the earlier ones changed. Null entries are passed over.
using Watchers = std::vector<Watcher*>;

// The program on trial, ready to run many times at any precision.
class Subject {
 public:
  Subject(std::shared_ptr<const Program> program, ParityOptions options);

  const std::shared_ptr<const Program>& program() const { return program_; }
  const Function& function() const { return program_->function(options_.plan.function); }
  const ParityOptions& options() const { return options_; }
  const Plan& plan(Precision precision) { return session(precision).plan(); }
  // The operation that gives a value; null for an input or a constant.
  const Operation* producer(ValueId id) const { return producers_[id]; }
  bool has_ops(Nature nature) const;
  // A stored constant or a decompressed weight.
  bool is_constant(ValueId id) const;

  // Every run starts from a fresh state, and draws the same random numbers. `purpose` goes to the progress callback.
  Steps run(std::string_view purpose, Precision precision, const Steps& inputs, const Watchers& watchers = {});
  void announce(std::string_view purpose) const;
  // Lets go of large packed weights and buffers, as before a costly run of something else.
  void make_room(std::optional<Precision> spared = {});

 private:
  Session& session(Precision precision);

  std::shared_ptr<const Program> program_;
  ParityOptions options_;
  std::vector<const Operation*> producers_;
  std::array<std::shared_ptr<const Plan>, 3> plans_;
  std::array<std::optional<Session>, 3> sessions_;
};

}  // namespace milrun::golden
