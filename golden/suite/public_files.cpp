#include "golden/suite/public_files.h"

#include "base/error.h"
#include "golden/experiment/experiment.h"
#include "golden/experiment/samples.h"
#include "golden/verdict/compare.h"
#include "runtime/io/arrays.h"
#include "runtime/io/feature_files.h"
#include "runtime/io/model.h"

namespace milrun::golden {
namespace {

namespace fs = std::filesystem;

std::string difference(const NamedDatum& expected, const Features& outputs) {
  const NamedDatum* output = find_feature(outputs, expected.name);
  if (output == nullptr) return str("there is no output '", expected.name, "'");
  const Tensor& actual = output->tensor();
  if (!same_shape(actual.shape(), expected.tensor().shape())) {
    return str("'", expected.name, "' has shape ", actual.shape(), ", not ", expected.tensor().shape());
  }
  const std::vector<double> wanted = expected.tensor().to_vector();
  const double allowed = policy::kPublicFileShare * largest_finite_magnitude(wanted);
  for (int64_t i = 0; i < actual.count(); ++i) {
    if (distance(actual.at(i), wanted[i]) <= allowed) continue;
    return str("'", expected.name, "' is ", actual.at(i), " at ", unravel(i, actual.shape()), ", not ", wanted[i]);
  }
  return {};
}

}  // namespace

fs::path model_in(const fs::path& folder) {
  for (const char* name : {"model.mlpackage", "model.mlmodelc", "model.mlmodel", "model.mil"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  throw Error("there is no model.mlpackage, .mlmodelc, .mlmodel or .mil in ", folder.string());
}

std::string run_public_file(const fs::path& folder, RunOptions options) {
  Experiment experiment(load_model(model_in(folder)), nullptr, std::move(options));
  const Features inputs = fs::exists(folder / "inputs.npz") ? read_inputs(experiment.function(), folder / "inputs.npz")
                                                            : draw_inputs(experiment.function(), experiment.seed());
  const Features outputs = experiment.run(Work::kRunModel, Precision::kFp32, {inputs})[0];
  if (!fs::exists(folder / "expected.npz")) return {};
  for (const NamedDatum& expected : read_npz(folder / "expected.npz")) {
    if (std::string problem = difference(expected, outputs); !problem.empty()) return problem;
  }
  return {};
}

}  // namespace milrun::golden
