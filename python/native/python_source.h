#pragma once

#include "golden/source.h"
#include "golden/torch_module.h"
#include "python/native/convert.h"

namespace milrun::python {

// The harness's view of a `milrun._source.Source`. Its methods take the GIL.
class PythonSource : public golden::SourceModel {
 public:
  // Make and destroy it with the GIL held.
  explicit PythonSource(nb::object source) : source_(std::move(source)) {}

  golden::Steps run(const golden::Steps& inputs) override;
  std::optional<golden::Steps> run_at_fp64(const golden::Steps& inputs) override;
  bool trace(const golden::Steps& inputs, bool at_fp64, golden::SourceListener& listener) override;
  Features weights() override;
  std::optional<DType> input_dtype(size_t position) override;
  std::vector<Tensor> example_inputs() override;

 private:
  nb::object source_;
};

// Opens the command line's `--torch` files with the user's own torch.
golden::TorchModule* load_python_torch();

}  // namespace milrun::python
