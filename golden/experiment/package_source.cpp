#include "golden/experiment/package_source.h"

#include <unordered_map>

namespace milrun::golden {
namespace {

RunOptions with_known_function(const Program& program, RunOptions options) {
  if (std::ranges::count(program.functions, options.plan.function, &Function::name) == 0) options.plan.function.clear();
  return options;
}

// Tells a listener of a program's values, as if its ops were the source's.
class Announcer : public Observer {
 public:
  Announcer(const Experiment& experiment, SourceListener& listener)
      : experiment_(experiment), function_(experiment.function()), listener_(listener) {}

  void begin_step(int step, const Features& inputs) override {
    if (step > 0) end_step();
    for (const ValueId id : function_.body.inputs) {
      if (const NamedDatum* input = find_feature(inputs, function_[id].name))
        ids_[id] = listener_.on_input(input->tensor());
    }
  }

  void after(Call& call) override {
    const Operation& op = call.op();
    std::vector<SourceListener::Id> arguments;
    for (size_t i = 0; i < op.arguments.size(); ++i) {
      const ValueId id = op.arguments[i].value;
      const auto* tensor = std::get_if<Tensor>(call.operands()[i].datum);
      if (!ids_.contains(id) && experiment_.is_constant(id) && is_float(tensor->dtype()))
        ids_[id] = listener_.on_weight(function_[id].name, *tensor);
      if (ids_.contains(id)) arguments.push_back(ids_[id]);
    }
    if (op.def->role == Role::kWriteState && ids_.contains(op.arguments[op.find_argument("data")].value))
      ids_[op.arguments[op.find_argument("input")].value] = ids_[op.arguments[op.find_argument("data")].value];
    for (size_t i = 0; i < op.results.size(); ++i) {
      const auto* scores = std::get_if<Dictionary>(&call.results()[i]);
      const Tensor* tensor = scores != nullptr ? &scores->values : std::get_if<Tensor>(&call.results()[i]);
      const std::string& name = function_[op.results[i]].name;
      if (tensor != nullptr && tensor->dtype() != kString)
        ids_[op.results[i]] = listener_.on_result({str(op.type, " '", name, "'")}, arguments, name, *tensor);
    }
  }

  void end_step() {
    for (size_t i = 0; i < function_.body.outputs.size(); ++i) {
      const ValueId id = function_.body.outputs[i];
      if (!is_label(function_, i)) listener_.on_output(ids_.contains(id) ? ids_[id] : -1);
    }
  }

  // It follows from the scores.
  static bool is_label(const Function& function, size_t output) {
    return function.interface.outputs[output].kind == Feature::Kind::kScalar &&
           std::ranges::count(function.interface.outputs, Feature::Kind::kDictionary, &Feature::kind) > 0;
  }

 private:
  const Experiment& experiment_;
  const Function& function_;
  SourceListener& listener_;
  std::unordered_map<ValueId, SourceListener::Id> ids_;
};

}  // namespace

PackageSource::PackageSource(const std::shared_ptr<const Program>& program, RunOptions options)
    : experiment_(program, nullptr, with_known_function(*program, std::move(options))) {}

Steps PackageSource::run_at(Precision precision, const Steps& inputs, Observer* observer) {
  const Function& function = experiment_.function();
  const std::vector<Feature>& features = function.interface.inputs;
  Steps named = inputs;
  for (Features& step : named) {
    const auto is_known = [&](const NamedDatum& input) {
      return std::ranges::count(features, input.name, &Feature::name) > 0;
    };
    if (std::ranges::all_of(step, is_known) || step.size() != features.size()) continue;
    for (size_t i = 0; i < step.size(); ++i) step[i].name = features[i].name;
  }
  Steps outputs;
  for (Features& step : experiment_.run(Work::kRunSource, precision, named, {observer})) {
    Features& kept = outputs.emplace_back();
    for (size_t i = 0; i < step.size(); ++i) {
      if (const auto* scores = std::get_if<Dictionary>(&step[i].datum)) step[i].datum = Tensor(scores->values);
      if (!Announcer::is_label(function, i)) kept.push_back(std::move(step[i]));
    }
  }
  return outputs;
}

std::optional<Steps> PackageSource::run_at_fp64(const Steps& inputs) try {
  return run_at(Precision::kFp64, inputs, nullptr);
} catch (const Error&) {
  return std::nullopt;
}

bool PackageSource::trace(const Steps& inputs, bool at_fp64, SourceListener& listener) try {
  Announcer announcer(experiment_, listener);
  run_at(at_fp64 ? Precision::kFp64 : Precision::kDeclared, inputs, &announcer);
  announcer.end_step();
  return true;
} catch (const Error&) {
  return false;
}

Features PackageSource::weights() {
  Features found;
  const Function& function = experiment_.function();
  for (ValueId id = 0; id < std::ssize(function.values); ++id) {
    if (experiment_.is_constant(id) && is_float(function[id].type.dtype))
      found.push_back({function[id].name, experiment_.constant(id)});
  }
  return found;
}

}  // namespace milrun::golden
