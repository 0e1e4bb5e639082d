#include "python/native/python_source.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"

namespace milrun::python {
namespace {

std::optional<golden::Steps> steps_or_nothing(nb::handle steps) {
  return steps.is_none() ? std::nullopt : std::optional(steps_from(steps));
}

}  // namespace

golden::Steps PythonSource::run(const golden::Steps& inputs) {
  return in_python([&] { return steps_from(source_.attr("run")(to_python(inputs))); });
}

golden::Steps PythonSource::run_again(const golden::Steps& inputs) {
  return in_python([&] { return steps_from(source_.attr("run_again")(to_python(inputs))); });
}

std::optional<golden::Steps> PythonSource::run_at_fp64(const golden::Steps& inputs) {
  return in_python([&] { return steps_or_nothing(source_.attr("run_at_fp64")(to_python(inputs))); });
}

golden::SourceClues PythonSource::clues() {
  using Names = std::vector<std::string>;
  return in_python([&] {
    const nb::object clues = source_.attr("clues")();
    return golden::SourceClues{nb::cast<Names>(clues.attr("parameters")), nb::cast<bool>(clues.attr("binds_by_name")),
                               nb::cast<std::string>(clues.attr("training_op")),
                               nb::cast<Names>(clues.attr("written_buffers"))};
  });
}

std::optional<golden::Steps> PythonSource::run_in_training_mode(const golden::Steps& inputs) {
  return in_python([&] { return steps_or_nothing(source_.attr("run_in_training_mode")(to_python(inputs))); });
}

std::optional<golden::Retrace> PythonSource::run_as_traced_with(const Features& example, const golden::Steps& inputs) {
  return in_python([&]() -> std::optional<golden::Retrace> {
    const nb::object found = source_.attr("run_as_traced_with")(to_python(example), to_python(inputs));
    if (found.is_none()) return std::nullopt;
    return golden::Retrace{steps_or_nothing(found[0]),
                           {.file = nb::cast<std::string>(found[1]), .line = nb::cast<int>(found[2])}};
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

std::unique_ptr<golden::SourceModel> PythonTorch::load_torchscript(const std::filesystem::path& file) {
  return in_python([&] {
    nb::object source = nb::module_::import_("milrun.sources.open_source").attr("open_for_command_line")(file);
    if (threads_ > 0 && file.extension() != ".onnx") nb::module_::import_("torch").attr("set_num_threads")(threads_);
    return std::make_unique<PythonSource>(std::move(source));
  });
}

Tensor PythonTorch::open_picture(const std::filesystem::path& file) {
  return in_python([&] {
    const nb::object pixels = nb::module_::import_("milrun.base.arrays").attr("open_picture")(file);
    return pixels.is_none() ? Tensor() : tensor_from(pixels);
  });
}

void PythonTorch::load_library(const std::filesystem::path& file) {
  // If torch is missing, opening the library says so.
  if (!nb::steal(PyImport_ImportModule("torch")).is_valid()) PyErr_Clear();
  golden::open_op_library(file);
}

}  // namespace milrun::python
