#pragma once

#include <map>
#include <memory>
#include <vector>

#include "golden/verdict/reference.h"

namespace milrun::golden {

// Takes near ties out of a run. Where the floats that enter an argmax, a topk, a comparison or a rounding are within
// the budget of the reference program's, the op is given those. Whatever difference is left has another cause.
// Each run needs a copy of its own.
class NearTies : public Observer {
 public:
  NearTies(Reference& reference, const Steps& inputs, double budget);

  void begin_step(int step, const Features& /*inputs*/) override { step_ = step; }
  void before(const Operation& op, std::span<Datum> arguments) override;

  // Of the run that it watched: the first op whose floats differed, or null.
  const Operation* first_op = nullptr;
  bool all_within_budget = true;
  // So few floats that all may be small by chance are settled in any case. By op: the scale that would justify it.
  std::map<std::string, double> needed_scales;

 private:
  // By step, op and argument, for each call.
  using Place = std::tuple<int, int, size_t>;

  const Function* function_;
  double budget_;
  bool is_recording_ = true;
  std::shared_ptr<std::map<Place, std::vector<Tensor>>> floats_;
  std::map<Place, size_t> calls_;
  int step_ = 0;
};

}  // namespace milrun::golden
