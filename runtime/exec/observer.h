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

  // `arguments` goes with `op.arguments`, constants included. A replacement is seen by this operation alone.
  virtual void before(const Operation& /*op*/, std::span<Datum> /*arguments*/) {}
  // `call.results()` holds the results, rounded as the precision demands. They may be replaced.
  virtual void after(Call& /*call*/) {}
};

// Several observers as one. Each sees what the earlier ones changed.
class Observers : public Observer {
 public:
  Observers(std::initializer_list<Observer*> members) : members_(members) { std::erase(members_, nullptr); }

  void before(const Operation& op, std::span<Datum> arguments) override {
    for (Observer* member : members_) member->before(op, arguments);
  }
  void after(Call& call) override {
    for (Observer* member : members_) member->after(call);
  }

 private:
  std::vector<Observer*> members_;
};

}  // namespace milrun
