#include "api/milrun/milrun.h"

#include "base/caller.h"
#include "base/choice.h"
#include "golden/parity.h"
#include "golden/report/rules.h"
#include "runtime/io/arrays.h"
#include "runtime/io/model.h"

namespace milrun {
namespace {

DType number_dtype(const std::string& name, const std::string& dtype) {
  const std::optional<DType> found = dtype_named(dtype);
  require(found && *found != kString, "'", name, "' has dtype '", dtype, "', which is not one of numbers");
  return *found;
}

Features features_of(const Arrays& arrays) {
  Features features;
  for (const Array& array : arrays) {
    const Shape shape(array.shape);
    const DType dtype = number_dtype(array.name, array.dtype);
    require(shape.checked_count() == std::ssize(array.values), "'", array.name, "' has ", array.values.size(),
            " values, which do not fill its shape ", shape);
    features.push_back({array.name, Tensor::of(dtype, shape, array.values)});
  }
  return features;
}

// Calls `visit(name, shape, dtype, tensor)` for each feature that holds numbers.
template <class Visit>
void for_each_array(const Features& features, const Visit& visit) {
  for (const NamedDatum& feature : features) {
    const auto* scores = std::get_if<Dictionary>(&feature.datum);
    const Tensor& tensor = scores != nullptr ? scores->values : feature.tensor();
    if (tensor.dtype() == kString) continue;
    visit(feature.name, std::vector(tensor.shape().begin(), tensor.shape().end()), std::string(name_of(tensor.dtype())),
          tensor);
  }
}

Arrays arrays_of(const Features& features) {
  Arrays arrays;
  for_each_array(features, [&](auto name, auto shape, auto dtype, const Tensor& tensor) {
    arrays.push_back({std::move(name), std::move(shape), tensor.to_vector(), std::move(dtype)});
  });
  return arrays;
}

}  // namespace

struct Model::Parts {
  std::string name;
  Caller caller;
  std::shared_ptr<const Program> program;
  golden::ParityOptions options;
  Session session;
};

Arrays v1::load_arrays(const std::filesystem::path& npz) {
  const CallerScope scope(Caller::with_limits(FrontEnd::kCpp, {}, limits()));
  return arrays_of(read_npz(npz));
}

Model::Model(const std::filesystem::path& path, const Options& options) {
  const CallerScope scope(Caller::with_limits(FrontEnd::kCpp,
                                              {options.max_memory, options.max_tensor_size, options.max_unpacked_size,
                                               options.max_nesting, options.max_loop_iterations},
                                              limits()));
  golden::ParityOptions judging;
  judging.run.plan = {.function = options.function,
                      .precision = choice_named("precision", options.precision, kPrecisions)};
  judging.run.session = {options.threads, options.seed};
  judging.judge.criteria.budget = options.budget.value_or(golden::policy::kDefaultBudget);
  require(judging.judge.criteria.budget >= 0, "the budget must be 0 or more");
  judging.judge.criteria.ignored = golden::rules_to_ignore(options.ignore);
  PlanOptions to_predict = judging.run.plan;
  to_predict.weights = PlanOptions::Weights::kCompressed;
  const std::shared_ptr<const Program> program = load_model(path, {options.stage});
  Session session(std::make_shared<const Plan>(program, to_predict), judging.run.session);
  parts_ = std::make_unique<Parts>(path.string(), caller(), program, judging, std::move(session));
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Arrays Model::predict(const Arrays& inputs) {
  const CallerScope scope(parts_->caller);
  return arrays_of(parts_->session.run(features_of(inputs)));
}

TypedArrays Model::run(const TypedArrays& inputs) {
  const CallerScope scope(parts_->caller);
  const bool has_state = !parts_->session.plan().function().interface.states.empty();
  const auto borrowed = std::make_shared<char>();  // Marks the caller's memory, and whatever is a view of it.
  Features features;
  for (const TypedArray& array : inputs) {
    const Shape shape(array.shape);
    const DType dtype = number_dtype(array.name, array.dtype);
    const bool is_empty = shape.checked_count() == 0;
    require(is_empty || array.elements != nullptr, "'", array.name, "' has no elements");
    const Tensor tensor = is_empty ? Tensor(dtype, shape) : Tensor(dtype, shape, {borrowed, array.elements.get()});
    features.push_back({array.name, has_state ? tensor.clone() : tensor});  // A state may keep an input.
  }
  TypedArrays outputs;
  for_each_array(parts_->session.run(features), [&](auto name, auto shape, auto dtype, const Tensor& tensor) {
    const bool is_callers = !tensor.storage().owner_before(borrowed) && !borrowed.owner_before(tensor.storage());
    outputs.push_back({std::move(name), std::move(shape), std::move(dtype),
                       is_callers ? tensor.clone().storage() : tensor.storage()});
  });
  return outputs;
}

void Model::reset_state() { parts_->session.state().clear(); }

ParityReport Model::parity(const Arrays& inputs, const Arrays& expected) const {
  const CallerScope scope(parts_->caller);
  golden::ExpectedOutputs source({features_of(expected)});
  golden::Report report = golden::check_parity(parts_->program, &source, {features_of(inputs)}, parts_->options);
  require(report.verdict != golden::Verdict::kError, sentence(report.summary));
  report.model = parts_->name;
  return {report.verdict == golden::Verdict::kPass, std::string(name_of(report.kind)), to_text(report), to_json(report),
          to_html(report)};
}

}  // namespace milrun
