#include "api/milrun/milrun.h"

#include "base/choice.h"
#include "golden/parity.h"
#include "runtime/exec/session.h"
#include "runtime/io/arrays.h"
#include "runtime/io/model.h"

namespace milrun {
namespace {

Features features_of(const Arrays& arrays) {
  Features features;
  for (const Array& array : arrays) {
    const Shape shape(array.shape);
    const std::optional<DType> dtype = dtype_named(array.dtype);
    require(dtype && *dtype != kString, "'", array.name, "' has dtype '", array.dtype,
            "', which is not one of numbers");
    require(shape.checked_count() == std::ssize(array.values), "'", array.name, "' has ", array.values.size(),
            " values, which do not fill its shape ", shape);
    features.push_back({array.name, Tensor::of(*dtype, shape, array.values)});
  }
  return features;
}

Arrays arrays_of(const Features& features) {
  Arrays arrays;
  for (const NamedDatum& feature : features) {
    const auto* scores = std::get_if<Dictionary>(&feature.datum);
    const Tensor& tensor = scores != nullptr ? scores->values : feature.tensor();
    if (tensor.dtype() == kString) continue;
    arrays.push_back({feature.name,
                      {tensor.shape().begin(), tensor.shape().end()},
                      tensor.to_vector(),
                      std::string(name_of(tensor.dtype()))});
  }
  return arrays;
}

}  // namespace

struct Model::Parts {
  std::string name;
  std::shared_ptr<const Program> program;
  golden::ParityOptions options;
  Session session;
};

Arrays v1::load_arrays(const std::filesystem::path& npz) { return arrays_of(read_npz(npz)); }

Model::Model(const std::filesystem::path& path, const Options& options) {
  const PlanOptions plan{.function = options.function,
                         .precision = choice_named("precision", options.precision,
                                                   {Precision::kDeclared, Precision::kFp32, Precision::kFp64})};
  PlanOptions to_predict = plan;
  to_predict.weights = PlanOptions::Weights::kCompressed;
  const std::shared_ptr<const Program> program = load_model(path);
  Session session(std::make_shared<const Plan>(program, to_predict), {options.threads, options.seed});
  parts_ = std::make_unique<Parts>(path.string(), program, golden::ParityOptions{plan, options.threads, options.seed},
                                   std::move(session));
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Arrays Model::predict(const Arrays& inputs) { return arrays_of(parts_->session.run(features_of(inputs))); }

void Model::reset_state() { parts_->session.state().clear(); }

ParityReport Model::parity(const Arrays& inputs, const Arrays& expected) const {
  golden::ExpectedOutputs source({features_of(expected)});
  golden::Report report = golden::check_parity(parts_->program, &source, {features_of(inputs)}, parts_->options);
  require(report.verdict != golden::Verdict::kError, report.summary);
  report.model = parts_->name;
  return {report.verdict == golden::Verdict::kPass, std::string(name_of(report.kind)), to_text(report),
          to_json(report)};
}

}  // namespace milrun
