#pragma once

#include <span>

#include "runtime/ops/call.h"

namespace milrun {

// Watches a run, op by op, and may change what flows through it. This is all that the harness knows of the interpreter.
// A control op is announced before the ops of its blocks, and finishes after them. Tensors may be kept for as long as
// needed; they must be replaced, never written to.
class Observer {
 public:
  virtual ~Observer() = default;

  // `before` and `after` are called only for the ops that it watches. The others may be fused, and may write into a
  // state that nobody else holds. A fused run starts over if a shape turns out other than the passes took it to be.
  virtual bool watches(const Operation& /*op*/) const { return true; }
  // Where several runs follow each other on one state, before each of them.
  virtual void begin_step(int /*step*/, const Features& /*inputs*/) {}
  // `arguments` goes with `op.arguments`, constants included. A replacement is seen by this operation alone.
  virtual void before(const Operation& /*op*/, std::span<Datum> /*arguments*/) {}
  // `call.results()` holds the results, rounded as the precision demands. They may be replaced.
  virtual void after(Call& /*call*/) {}
  // A run that can pause does so at the next op of the function's own block.
  virtual bool has_seen_enough() const { return false; }
};

// Lets code that is no observer pause a run.
struct StopRequest : Observer {
  bool has_seen_enough() const override { return is_made; }
  bool is_made = false;
};

// Several observers as one. Each sees what the earlier ones changed. Null members are passed over.
class Observers : public Observer {
 public:
  Observers(std::initializer_list<Observer*> members) : members_(members) { std::erase(members_, nullptr); }

  bool empty() const { return members_.empty(); }
  bool watches(const Operation& op) const override {
    return std::ranges::any_of(members_, [&](const Observer* member) { return member->watches(op); });
  }
  void begin_step(int step, const Features& inputs) override {
    for (Observer* member : members_) member->begin_step(step, inputs);
  }
  void before(const Operation& op, std::span<Datum> arguments) override {
    for (Observer* member : members_) {
      if (member->watches(op)) member->before(op, arguments);
    }
  }
  void after(Call& call) override {
    for (Observer* member : members_) {
      if (member->watches(call.op())) member->after(call);
    }
  }
  bool has_seen_enough() const override { return std::ranges::any_of(members_, &Observer::has_seen_enough); }

 private:
  std::vector<Observer*> members_;
};

}  // namespace milrun
