#pragma once

#include <map>
#include <vector>

#include "golden/experiment/experiment.h"

namespace milrun::golden {

// Takes near ties out of a comparison. Where the floats that enter an argmax, a topk, a comparison or a rounding are
// within the budget, the op is given the source's own floats or, if the source does not show them, those of the run at
// fp64. It then decides as the source does, and whatever difference is left has another cause.
//
// As an observer, it gives a run the source's floats where those were found.
class NearTies : public Observer {
 public:
  NearTies(Experiment& experiment, const Steps& inputs, const Steps& source_inputs, double budget);

  // The outputs at the precision on trial, with every near tie settled.
  const Steps& settled() const { return settled_; }
  // The first op whose floats were not the source's to begin with; null if there is no such op.
  const Operation* first_op() const { return first_op_; }
  bool all_within_budget() const { return all_within_budget_; }
  // Whether rounding explains how the floats differ from the source's. If not, settling would hide a fault.
  bool floats_are_right() const { return floats_are_right_; }

  void begin_step(int step, const Features& inputs) override;
  void before(const Operation& op, std::span<Datum> arguments) override;

 private:
  // One argument of one call.
  struct Floats {
    Tensor exact;
    Tensor twin;  // Not defined if the source has none.
  };
  enum class Stage : uint8_t { kFindSizes, kMatch, kSettle, kDone };

  void match(Floats& floats, Tensor& given) const;
  void settle(const Operation& op, Floats& floats, Tensor& given);

  Experiment& experiment_;
  double budget_;
  Stage stage_ = Stage::kFindSizes;
  std::map<int64_t, std::vector<Tensor>> candidates_;             // The source's floats, by their number of elements.
  std::map<std::pair<int, size_t>, std::vector<Floats>> floats_;  // By op and argument, for each call.
  std::map<int, size_t> calls_;                                   // By op, in the run under way.
  Steps settled_;
  const Operation* first_op_ = nullptr;
  bool all_within_budget_ = true;
  bool floats_are_right_ = true;
};

}  // namespace milrun::golden
