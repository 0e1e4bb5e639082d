#include "runtime/ops/tuned/fusion.h"

#include "kernels/tuned/copy.h"
#include "kernels/tuned/scratch.h"

namespace milrun {

tuned::Stage rounding_stage(DType dtype) { return {tuned::unary_kernel(tuned::Unary::kRoundToFp16, dtype)}; }

Finish::Finish(Call& c, const Fusion& fusion) {
  // Any other rounding, such as to a small integer, stays with the executor.
  if (c.result_dtype() == kFp16 && c.take_rounding()) stages_.push_back(rounding_stage(c.result_working_dtype()));
  stages_.insert(stages_.end(), fusion.stages.begin(), fusion.stages.end());
  leading_ = tuned::leading_stages(stages_, c.result_working_dtype());
  for (int i = 0, count = c.count(Fusion::kOperands); i < count; ++i) slots_[i] = c.bind(Fusion::kOperands, i);
}

CodedWeight packed_once(const Call& c, const CodedWeight& weight) {
  CodedWeight packed = weight;
  const auto move = [&](std::string_view key, ref::StoredIn& values) {
    const auto copy = [&] {
      constexpr int64_t kPartBytes = 8 << 20;
      Tensor bytes = allocate_packed(byte_size(values.dtype, values.count));
      for (int64_t first = 0; first < bytes.count(); first += kPartBytes) {
        tuned::copy_bytes(tuned::skip_bytes(values.data, first), tuned::skip_bytes(bytes.mutable_data(), first),
                          std::min(kPartBytes, bytes.count() - first));
        std::ranges::for_each(weight.storage, release_mapped_pages);
      }
      return bytes;
    };
    values.data = packed.storage.emplace_back(c.shared(key, copy)).data();
  };
  move("codes", packed.matrix.codes);
  if (packed.matrix.scales) move("scales", *packed.matrix.scales);
  return packed;
}

WeightSlot::WeightSlot(Call& c, std::string_view name) : dtype_(c.held_dtype(name)), slot_(c.bind_as_held(name)) {}

}  // namespace milrun
