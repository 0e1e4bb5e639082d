#include "python/native/predictor.h"

#include "base/error.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"
#include "runtime/session/recorder.h"

namespace milrun::python {
namespace {

// Python may write to what it is given, and a result may be an input, a weight or a buffer of the session.
void make_private(Datum& datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum); tensor != nullptr && tensor->storage().use_count() > 1) {
    if (tensor->dtype() != kString) *tensor = tensor->clone();
  } else if (auto* list = std::get_if<List>(&datum)) {
    for (size_t i = 0; i < list->elements.size(); ++i) {
      if (list->elements[i].defined()) list->elements.set(i, list->elements[i].clone());
    }
  }
}

Features run(Session& session, const Features& inputs, State& state,
             const std::optional<std::vector<std::string>>& intermediates) {
  if (intermediates && intermediates->empty()) return session.run(inputs, state);
  Recorder recorder = intermediates ? Recorder(session.plan(), *intermediates) : Recorder(session.plan());
  return recorder.add_to(session.run(inputs, state, &recorder));
}

}  // namespace

Predictor::Predictor(std::shared_ptr<const Program> program, const RunOptions& options)
    : program_(std::move(program)), function_(program_->function(options.plan.function)), options_(options) {}

std::list<Session> Predictor::take_session(PlanOptions::Weights weights) {
  const std::scoped_lock lock(mutex_);
  auto& [plan, idle] = sessions_[weights];
  PlanOptions options = options_.plan;
  options.weights = weights;
  if (!plan) plan = std::make_shared<const Plan>(program_, options);
  if (idle.empty()) idle.emplace_back(plan, options_.session);
  std::list<Session> taken;
  taken.splice(taken.end(), idle, idle.begin());
  return taken;
}

Features Predictor::predict(Features inputs, SharedState* state,
                            const std::optional<std::vector<std::string>>& intermediates) {
  SharedState no_state;
  if (function_.interface.states.empty()) {
    state = &no_state;
  } else {
    require(state != nullptr, "the model has state: pass the result of make_state() to predict");
    // The state may keep an input, whose memory is the caller's.
    for (NamedDatum& input : inputs) input.datum = input.tensor().clone();
  }
  const std::scoped_lock turn(state->mutex);
  const auto is_expanded = [&](const std::string& name) {
    return std::ranges::any_of(function_.body.operations, [&](const Operation& op) {
      return op.def->nature == Nature::kWeight && function_.label(op) == name;
    });
  };
  using enum PlanOptions::Weights;
  const auto weights = intermediates && std::ranges::any_of(*intermediates, is_expanded) ? kExpanded : kCompressed;
  // A run that fails takes its session with it.
  std::list<Session> session = take_session(weights);
  Features outputs = run(session.front(), inputs, state->contents, intermediates);
  for (size_t i = 0; i < function_.interface.outputs.size(); ++i) {
    const Feature& feature = function_.interface.outputs[i];
    if (feature.kind == Feature::Kind::kImage) {
      outputs[i].datum = pixels_from_tensor(outputs[i].tensor(), feature.color_space);
    }
  }
  for (NamedDatum& output : outputs) make_private(output.datum);
  const std::scoped_lock lock(mutex_);
  sessions_[weights].idle.splice(sessions_[weights].idle.begin(), session);
  return outputs;
}

const Type& Predictor::state_type(const std::string& name) const {
  std::vector<std::string> names;
  for (const Feature& feature : function_.interface.states) names.push_back(feature.name);
  require(std::ranges::count(names, name) > 0, "the model has no state '", name,
          "'; it has: ", names.empty() ? "none" : join(names));
  return input_value(function_, name).type;
}

DType Predictor::rounding_dtype(DType declared) const {
  if (!is_float(declared) || keeps_declared_dtypes(options_.plan.precision)) return declared;
  return options_.plan.precision == Precision::kFp32 ? kFp32 : kFp64;
}

Tensor Predictor::read_state(SharedState& state, const std::string& name) const {
  const Type& type = state_type(name);
  const DType dtype = rounding_dtype(type.dtype);
  const std::scoped_lock turn(state.mutex);
  const auto found = state.contents.find(name);
  return found == state.contents.end() ? Tensor::zeros(dtype, type.shape.value()) : found->second.as(dtype).clone();
}

void Predictor::write_state(SharedState& state, const std::string& name, const Tensor& value) const {
  const Type& type = state_type(name);
  require(type.admits(value.shape()), "the value has shape ", value.shape(), ", but state '", name, "' is ", type);
  const std::scoped_lock turn(state.mutex);
  state.contents[name] = value.as(rounding_dtype(type.dtype)).clone();
}

}  // namespace milrun::python
