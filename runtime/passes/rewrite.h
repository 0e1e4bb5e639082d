#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "runtime/exec/schedule.h"
#include "runtime/ops/tuned/fusion.h"

namespace milrun {

// Thrown by a rewritten op whose arguments do not have their declared shapes, on which the passes relied. A program
// may declare a shape that only a run can refute, and the passes take two flexible shapes that are declared alike to be
// equal. The run must then start over on the original function.
struct DeclaredShapeRefuted {};

// A copy of a schedule's function, for the passes to change. They work on its outermost block. Values and ops keep
// their numbers, so packed weights and random streams are those of the original.
class Rewrite {
 public:
  // Folded weights become plain constants. Ops that are `watched`, by index, must stay as they are, and see the same.
  explicit Rewrite(const Schedule& schedule, std::vector<bool> watched = {});

  const Schedule& schedule() const { return schedule_; }
  Function& function() { return function_; }
  const Function& function() const { return function_; }
  std::vector<Operation>& operations() { return function_.body.operations; }
  bool is_watched(const Operation& op) const { return op.index < std::ssize(watched_) && watched_[op.index]; }
  // Only for a value whose rank is declared. Sizes may be unknown.
  const Shape& shape(ValueId id) const { return *function_[id].type.shape; }
  bool has_known_ranks(const Operation& op) const;
  // How often each value is read, by any op or as an output.
  std::vector<int> count_uses() const;
  // Drops the ops that `may_go`, if nothing that stays reads their results.
  void drop_unread(const std::function<bool(const Operation&)>& may_go);

  // Calls `ask` on the op with only its constants known, and with an example for each unknown size. False if it needs
  // more, or refuses them.
  bool holds(const Operation& op, const std::function<bool(const Call&)>& ask) const;
  // The op's tuned factory, if it takes a `Fusion` and covers the op. Changes to it take effect.
  Fusable* fusable(const Operation& op);
  // Gives the op a definition of its own, which starts as a copy.
  OpDef& redefine(Operation& op);
  // Gives the op a tuned factory of its own, which sees only shapes that the declared ones admit.
  void replace_factory(Operation& op, std::function<Kernel(Call&)> factory);
  // An op that is not yet in any block, with a result of the same type as x.
  Operation new_operation(std::string type, ValueId x, std::function<Kernel(Call&)> factory);

  // A program that holds the one function.
  std::shared_ptr<const Program> finish() &&;

 private:
  const Schedule& schedule_;
  Function function_;
  std::vector<bool> watched_;
  std::deque<OpDef> definitions_;
  std::map<int, std::optional<Fusable>> fusables_;  // By op.
};

}  // namespace milrun
