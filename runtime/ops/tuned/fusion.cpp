#include "runtime/ops/tuned/fusion.h"

namespace milrun {

tuned::Stage rounding_stage(DType dtype) { return {tuned::unary_kernel(tuned::Unary::kRoundToFp16, dtype)}; }

Finish::Finish(Call& c, const Fusion& fusion) {
  // Any other rounding, such as to a small integer, stays with the executor.
  if (c.result_dtype() == kFp16 && c.take_rounding()) stages_.push_back(rounding_stage(c.result_working_dtype()));
  stages_.insert(stages_.end(), fusion.stages.begin(), fusion.stages.end());
  leading_ = tuned::leading_stages(stages_, c.result_working_dtype());
  for (int i = 0, count = c.count(Fusion::kOperands); i < count; ++i) slots_[i] = c.bind(Fusion::kOperands, i);
}

WeightSlot::WeightSlot(Call& c, std::string_view name) : dtype_(c.held_dtype(name)), slot_(c.bind_as_held(name)) {}

}  // namespace milrun
