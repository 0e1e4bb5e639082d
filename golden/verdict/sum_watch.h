#pragma once

#include "golden/experiment/experiment.h"
#include "golden/finding.h"

namespace milrun::golden {

// Finds the fp16 products whose sums come near the Neural Engine's limit, at their end or on their way. Ops that are
// known not to run there are passed over.
class SumWatch : public Observer {
 public:
  explicit SumWatch(const Experiment& experiment) : experiment_(experiment) {}

  void after(Call& call) override;

  bool is_near(const Operation& op) const { return peaks_.contains(op.index); }
  // One, or none.
  std::vector<Finding> warnings() const;

  double multiply_adds = 0;  // Of all fp16 products.

 private:
  const Experiment& experiment_;
  std::map<int, std::pair<double, const Operation*>> peaks_;
};

// Whether a warning says that the Neural Engine would give an infinity.
bool tells_of_sum_overflow(const Finding& warning);

}  // namespace milrun::golden
