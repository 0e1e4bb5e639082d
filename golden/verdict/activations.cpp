#include "golden/verdict/activations.h"

#include "golden/verdict/compare.h"

namespace milrun::golden {
namespace {

// `formula(value, scale, zero_point)` of each element, with the op's own scales.
template <class Formula>
Tensor by_channel(const Call& call, const Tensor& given, const Formula& formula) {
  Tensor result = given.dtype() == kFp64 ? given.clone() : given.as(kFp64);
  const std::span<double> values = result.mutable_values<double>();
  const std::vector<double> scales = call.tensor("scale").to_vector();
  const std::vector<double> zeros = call.has("zero_point") ? call.tensor("zero_point").to_vector() : std::vector{0.0};
  const bool has_channels = scales.size() > 1 || zeros.size() > 1;
  const size_t run =
      has_channels ? given.shape().count(call.axis("axis", given.rank()) + 1, given.rank()) : values.size();
  for (size_t first = 0; first < values.size(); first += run) {
    const double scale = scales[first / run % scales.size()];
    const double zero = zeros[first / run % zeros.size()];
    for (double& value : values.subspan(first, run)) value = formula(value, scale, zero);
  }
  return result;
}

Tensor unrounded_codes(const Call& quantize) {
  return by_channel(quantize, quantize.tensor("input"),
                    [](double x, double scale, double zero) { return x / scale + zero; });
}

ValueId input_of(const Operation& op) { return op.arguments[op.find_argument("input")].value; }

}  // namespace

UnquantizedActivations::UnquantizedActivations(const Experiment& experiment) {
  for_each_operation(experiment.function().body, [&](const Operation& op) {
    const Operation* producer = op.def->role == Role::kDequantize ? experiment.producer(input_of(op)) : nullptr;
    if (producer != nullptr && producer->def->role == Role::kQuantize) quantizers_[input_of(op)].last_reader = &op;
  });
}

void UnquantizedActivations::after(Call& call) {
  const Operation& op = call.op();
  if (op.def->role == Role::kQuantize && quantizers_.contains(op.results[0]))
    quantizers_[op.results[0]].codes = unrounded_codes(call);
  if (op.def->role != Role::kDequantize || !quantizers_.contains(input_of(op))) return;
  Quantizer& quantizer = quantizers_[input_of(op)];
  auto& result = std::get<Tensor>(call.results()[0]);
  // A run that resumed between the two has not seen the codes.
  if (quantizer.codes.defined())
    result = by_channel(call, quantizer.codes, [](double code, double scale, double zero) {
               return (code - zero) * scale;
             }).as(result.dtype());
  if (&op == quantizer.last_reader) quantizer.codes = {};
}

void Clipping::after(Call& call) {
  if (call.op().def->role != Role::kQuantize) return;
  const double lowest = lowest_value(call.result_dtype()) - 0.5;
  const double highest = highest_value(call.result_dtype()) + 0.5;
  const Tensor codes = unrounded_codes(call);
  Count& count = counts_[call.op().index];
  count.op = &call.op();
  count.elements += codes.count();
  count.clipped +=
      std::ranges::count_if(codes.values<double>(), [&](double code) { return code < lowest || code > highest; });
}

std::vector<std::pair<const Operation*, double>> Clipping::shares() const {
  std::vector<std::pair<const Operation*, double>> found;
  for (const auto& [index, count] : counts_)
    found.emplace_back(count.op, times_over(static_cast<double>(count.clipped), static_cast<double>(count.elements)));
  std::ranges::stable_sort(found, std::greater(), &std::pair<const Operation*, double>::second);
  return found;
}

}  // namespace milrun::golden
