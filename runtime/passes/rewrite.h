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
// may declare a shape that only a run can refute. The run must then start over on the original function.
struct DeclaredShapeRefuted {};

// A copy of a schedule's function, for the passes to change. They work on its outermost block. Values and ops keep
// their numbers, so packed weights and random streams are those of the original.
class Rewrite {
 public:
  // Folded weights become plain constants.
  explicit Rewrite(const Schedule& schedule);

  const Schedule& schedule() const { return schedule_; }
  Function& function() { return function_; }
  std::vector<Operation>& operations() { return function_.body.operations; }
  // Only for a value whose shape is declared in full.
  const Shape& shape(ValueId id) const { return *function_[id].type.shape; }
  bool has_static_shapes(const Operation& op) const;
  // How often each value is read, by any op or as an output.
  std::vector<int> count_uses() const;

  // Calls `ask` on the op with only its constants known. False if it needs more, or refuses them.
  bool holds(const Operation& op, const std::function<bool(const Call&)>& ask) const;
  // The op's tuned factory, if it takes a `Fusion` and is sure to cover the op. Changes to it take effect.
  Fusable* fusable(const Operation& op);
  // Gives the op a definition of its own, which starts as a copy.
  OpDef& redefine(Operation& op);
  // Gives the op a tuned factory of its own.
  void replace_factory(Operation& op, std::function<Kernel(Call&)> factory);
  // An op that is not yet in any block, with a result of the same type as x.
  Operation new_operation(std::string type, ValueId x, std::function<Kernel(Call&)> factory);

  // A program that holds the one function.
  std::shared_ptr<const Program> finish() &&;

 private:
  const Schedule& schedule_;
  Function function_;
  std::deque<OpDef> definitions_;
  std::map<int, std::optional<Fusable>> fusables_;  // By op.
};

}  // namespace milrun
