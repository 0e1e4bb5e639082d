#include "golden/verdict/run_watch.h"

#include <cmath>

#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

int64_t count_non_finite(const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || !is_float(tensor->dtype())) return 0;
  return survey_of(*tensor).non_finite;
}

}  // namespace

tuned::Survey survey_of(const Tensor& tensor, std::span<double> sums) {
  const Tensor floats = tensor.as(tensor.dtype() == kFp32 || tensor.dtype() == kFp16 ? kFp32 : kFp64);
  return tuned::survey(floats.data(), floats.dtype(), floats.count(), sums);
}

bool is_infinite_fp16(const Value& value) {
  return value.constant.defined() && value.type.dtype == kFp16 && survey_of(value.constant).non_finite > 0 &&
         std::ranges::any_of(value.constant.to_vector(), [](double x) { return std::isinf(x); });
}

bool decides_by_floats(const Function& function, const Operation& op) {
  const Role role = op.def->role;
  const bool truncates = role == Role::kCast && !is_float(function[op.results[0]].type.dtype);
  if (!truncates && role != Role::kChoice && role != Role::kRounding && role != Role::kRanking) return false;
  return std::ranges::any_of(op.arguments,
                             [&](const Argument& each) { return is_float(function[each.value].type.dtype); });
}

RunWatch::RunWatch(const Function& function) : function_(function), non_finite_(function.operation_count) {}

void RunWatch::before(const Operation& op, std::span<Datum> arguments) {
  current = &op;
  const bool decides = decides_by_floats(function_, op);
  met_decision |= decides;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    elements_read += tensor != nullptr ? tensor->count() : 0;
    if (!decides || tensor->count() > policy::kFewElements || !is_float(tensor->dtype()) ||
        function_[op.arguments[i].value].constant.defined())
      continue;
    double& peak = few_floats[floats_name(function_, op)];
    peak = std::max(peak, survey_of(*tensor).peak);
  }
}

void RunWatch::after(Call& call) {
  const Operation& op = call.op();
  // These only hand on what they were given, which may be a whole cache.
  if (op.def->nature == Nature::kView || op.def->nature == Nature::kExact || op.def->nature == Nature::kControl) return;
  int64_t found = 0;
  for (const Datum& result : call.results()) found += count_non_finite(result);
  if (found == 0) return;
  int64_t inherited = 0;
  for (const Call::Operand& operand : call.operands()) inherited += count_non_finite(*operand.datum);
  if (inherited == 0 && std::ranges::count(origins, &op) == 0) origins.push_back(&op);
  non_finite_[op.index] += found;
}

bool RunWatch::met_non_finite() const { return std::ranges::count(non_finite_, 0) < std::ssize(non_finite_); }

std::vector<const Operation*> RunWatch::overflows_beside(const RunWatch& exact) const {
  std::vector<const Operation*> ops = origins;
  std::erase_if(ops, [&](const Operation* op) { return non_finite_[op->index] <= exact.non_finite_[op->index]; });
  return ops;
}

bool RunWatch::has_more_non_finite_than(const RunWatch& exact) const {
  return !std::ranges::equal(non_finite_, exact.non_finite_, std::less_equal());
}

}  // namespace milrun::golden
