#include "python/native/python_source.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include "base/error.h"

namespace milrun::python {
namespace {

// A `milrun.Error` is the source's refusal, which the harness reports. Any other exception ends the work.
template <class Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("milrun").attr("Error"))) throw;
    throw Error(nb::str(error.value()).c_str());
  }
}

class PythonTorch : public golden::TorchModule {
 public:
  std::unique_ptr<golden::SourceModel> load_torchscript(const std::filesystem::path& file) override {
    return in_python([&] {
      nb::object source = nb::module_::import_("milrun._source").attr("open_source_file")(file);
      if (threads_ > 0) nb::module_::import_("torch").attr("set_num_threads")(threads_);
      return std::make_unique<PythonSource>(std::move(source));
    });
  }
  golden::OpOracle& oracle() override {
    throw Error("checking milrun's kernels against ATen needs libtorch, which the Python package does not link; use ",
                "build/milrun from a checkout");
  }
  void set_threads(int threads) override { threads_ = threads; }

 private:
  int threads_ = 0;
};

}  // namespace

golden::Steps PythonSource::run(const golden::Steps& inputs) {
  return in_python([&] { return steps_from(source_.attr("run")(to_python(inputs))); });
}

std::optional<golden::Steps> PythonSource::run_at_fp64(const golden::Steps& inputs) {
  return in_python([&] {
    const nb::object outputs = source_.attr("run_at_fp64")(to_python(inputs));
    return outputs.is_none() ? std::nullopt : std::optional(steps_from(outputs));
  });
}

bool PythonSource::trace(const golden::Steps& inputs, bool at_fp64, golden::SourceListener& listener) {
  return in_python([&] { return nb::cast<bool>(source_.attr("trace")(to_python(inputs), at_fp64, &listener)); });
}

Features PythonSource::weights() {
  return in_python([&] { return features_from(source_.attr("weights")()); });
}

std::optional<DType> PythonSource::input_dtype(size_t position) {
  return in_python([&] {
    const nb::object example = source_.attr("input_example")(position);
    return example.is_none() ? std::nullopt : std::optional(tensor_from(example).dtype());
  });
}

std::vector<Tensor> PythonSource::example_inputs() {
  return in_python([&] {
    std::vector<Tensor> tensors;
    for (const nb::handle example : source_.attr("example_inputs")()) tensors.push_back(tensor_from(example));
    return tensors;
  });
}

golden::TorchModule* load_python_torch() {
  // An op library needs torch to be there already. If it is missing, whatever is asked for next says so.
  const nb::gil_scoped_acquire gil;
  if (!nb::steal(PyImport_ImportModule("torch")).is_valid()) PyErr_Clear();
  static PythonTorch module;
  return &module;
}

}  // namespace milrun::python
