#include "golden/fixes/mixed_precision.h"

#include <cmath>

#include "golden/coremltools_names.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {

MixedPrecision::MixedPrecision(const Reference& reference, OpSet kept, bool has_fp32_inputs, double stretch)
    : reference_(reference),
      experiment_(reference.experiment()),
      function_(experiment_.function()),
      kept_(std::move(kept)),
      has_fp32_inputs_(has_fp32_inputs),
      stretch_(stretch) {}

bool MixedPrecision::rounds(const Operation& op) const {
  return op.def->role == Role::kWriteState || (!kept_[op.index] && !is_inserted_cast(function_, op));
}

Tensor MixedPrecision::rounded(const Tensor& tensor) const {
  if (stretch_ == 1) return tensor.rounded_to(kFp16);
  std::vector<double> values = tensor.to_vector();
  for (double& value : values) {
    // What fp16 holds exactly, such as an index, has no error to vary.
    if (round_to(value, kFp16) != value) value = round_to(value / stretch_, kFp16) * stretch_;
  }
  return Tensor::of(tensor.dtype(), tensor.shape(), values);
}

void MixedPrecision::before(const Operation& op, std::span<Datum> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ValueId id = op.arguments[i].value;
    auto* tensor = std::get_if<Tensor>(&arguments[i]);
    if (tensor == nullptr || function_[id].type.dtype != kFp16 || !function_[id].type.is_tensor()) continue;
    const Operation* producer = experiment_.producer(id);
    if (producer == nullptr && std::ranges::count(function_.body.inputs, id) > 0) {
      if (rounds(op) || !has_fp32_inputs_) *tensor = rounded(*tensor);
    } else if (!experiment_.is_constant(id)) {
      if (rounds(op) && producer != nullptr && !rounds(*producer)) *tensor = rounded(*tensor);
    } else if (!kept_[op.index]) {
      if (const Tensor& stored = reference_.shipped().function()[id].constant; stored.defined()) *tensor = stored;
    } else if (!op.def->multiply_adds && is_infinite_fp16(function_[id])) {
      std::vector<double> values = tensor->to_vector();
      for (double& value : values) value = std::clamp(value, lowest_value(kFp32), highest_value(kFp32));
      *tensor = Tensor::of(kFp32, tensor->shape(), values);
    }
  }
}

void MixedPrecision::after(Call& call) {
  const Nature nature = call.op().def->nature;
  if (!rounds(call.op()) || (nature != Nature::kArithmetic && nature != Nature::kRandom)) return;
  for (int i = 0; i < std::ssize(call.results()); ++i) {
    auto& tensor = std::get<Tensor>(call.results()[i]);
    if (call.result_dtype(i) == kFp16) tensor = rounded(tensor);
  }
}

OpProfile::OpProfile(const Function& function)
    : peaks(function.operation_count), multiply_adds(peaks), elements(peaks), value_peaks_(function.values.size()) {}

void OpProfile::after(Call& call) {
  const Operation& op = call.op();
  double& peak = peaks[op.index];
  for (const Argument& argument : op.arguments) peak = std::max(peak, value_peaks_[argument.value]);
  for (int i = 0; i < std::ssize(call.results()); ++i) {
    const auto* tensor = std::get_if<Tensor>(&call.results()[i]);
    if (tensor == nullptr) continue;
    elements[op.index] += static_cast<double>(tensor->count());
    if (i == 0 && op.def->multiply_adds)
      multiply_adds[op.index] += static_cast<double>(op.def->multiply_adds(call, tensor->shape()));
    if (!is_float(call.result_dtype(i))) continue;
    value_peaks_[op.results[i]] = survey_of(*tensor).peak;
    peak = std::max(peak, value_peaks_[op.results[i]]);
  }
}

}  // namespace milrun::golden
