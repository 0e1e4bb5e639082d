#include "golden/verdict/sum_watch.h"

#include "golden/verdict/policy.h"
#include "kernels/neural_engine.h"
#include "runtime/device/eligibility.h"
#include "runtime/device/products.h"

namespace milrun::golden {

void SumWatch::after(Call& call) {
  const Operation& op = call.op();
  if (!op.def->multiply_adds || call.result_dtype() != kFp16) return;
  const Shape& shape = std::get<Tensor>(call.results()[0]).shape();
  if (ane::can_run(ane::eligibility_of(call, {&shape, 1}, experiment_.producers())) == false) return;
  multiply_adds += static_cast<double>(op.def->multiply_adds(call, shape));
  if (const double peak = ane::largest_partial_sum(call, policy::kNearSumLimit); peak > 0)
    peaks_[op.index] = {std::max(peak, peaks_[op.index].first), &op};
}

std::vector<Finding> SumWatch::warnings() const {
  if (peaks_.empty()) return {};
  const Function& function = experiment_.function();
  std::pair<double, const Operation*> largest;
  Names ops;
  for (const auto& [index, peak] : peaks_) {
    ops.push_back(function.label(*peak.second));
    if (peak.first > largest.first) largest = peak;
  }
  const auto& [peak, op] = largest;
  return {{Rule::kSumNearLimit,
           {{"peak", peak}, {"limit", ane::kSumLimit}, {"type", op->type}, {"ops", ops}},
           function.label(*op)}};
}

bool tells_of_sum_overflow(const Finding& warning) {
  return warning.rule == Rule::kSumNearLimit && warning.get<double>("peak") >= ane::kSumLimit;
}

}  // namespace milrun::golden
