#include "runtime/session/recorder.h"

#include <unordered_set>

namespace milrun {

Recorder::Recorder(const Plan& plan)
    : plan_(plan), wanted_(plan.function().values.size(), true), recorded_(wanted_.size()) {}

Recorder::Recorder(const Plan& plan, std::span<const std::string> names) : Recorder(plan) {
  const Function& function = plan.function();
  wanted_.flip();
  for (const std::string& name : names) {
    const auto found = std::ranges::find(function.values, name, &Value::name);
    require(!name.empty() && found != function.values.end(), "the program has no value '", name,
            "'; `milrun inspect` lists them");
    const auto id = static_cast<ValueId>(found - function.values.begin());
    require(std::ranges::count(function.body.inputs, id) == 0, "'", name, "' is an input, not an intermediate value");
    wanted_[id] = true;
    if (const Tensor constant = plan.elements(id); constant.defined()) recorded_[id] = constant;
  }
}

bool Recorder::watches(const Operation& op) const {
  return std::ranges::any_of(op.results, [&](ValueId id) { return wanted_[id]; });
}

void Recorder::after(Call& call) {
  for (size_t i = 0; i < call.results().size(); ++i) {
    if (wanted_[call.op().results[i]]) recorded_[call.op().results[i]] = call.results()[i];
  }
}

Features Recorder::add_to(Features outputs) const {
  std::unordered_set<std::string> taken;
  for (const NamedDatum& output : outputs) taken.insert(output.name);
  for (size_t id = 0; id < recorded_.size(); ++id) {
    const Value& value = plan_.function().values[id];
    if (!recorded_[id] || !taken.insert(value.name).second) continue;
    Datum& datum = outputs.emplace_back(NamedDatum{value.name, *recorded_[id]}).datum;
    if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = tensor->as(plan_.rounding_dtype(value.type.dtype));
  }
  return outputs;
}

}  // namespace milrun
