#pragma once

#include "golden/sources/source.h"
#include "golden/sources/torch_module.h"
#include "python/native/convert.h"

namespace milrun::python {

// The harness's view of a `milrun.sources.source.Source`. Its methods take the GIL.
class PythonSource : public golden::SourceModel {
 public:
  // Make and destroy it with the GIL held.
  explicit PythonSource(nb::object source) : source_(std::move(source)) {}

  golden::Steps run(const golden::Steps& inputs) override;
  golden::Steps run_again(const golden::Steps& inputs) override;
  std::optional<golden::Steps> run_at_fp64(const golden::Steps& inputs) override;
  bool trace(const golden::Steps& inputs, bool at_fp64, golden::SourceListener& listener) override;
  golden::SourceClues clues() override;
  std::optional<golden::Steps> run_in_training_mode(const golden::Steps& inputs) override;
  std::optional<golden::Retrace> run_as_traced_with(const Features& example, const golden::Steps& inputs) override;
  Features weights() override;
  std::optional<DType> input_dtype(size_t position) override;
  std::vector<Tensor> example_inputs() override;

 private:
  nb::object source_;
};

// Opens the command line's `--torch` files with the user's own torch.
class PythonTorch : public golden::TorchModule {
 public:
  std::unique_ptr<golden::SourceModel> load_torchscript(const std::filesystem::path& file) override;
  std::unique_ptr<golden::SourceModel> load_onnx(const std::filesystem::path& file) override {
    return load_torchscript(file);
  }
  Tensor open_picture(const std::filesystem::path& file) override;
  golden::OpOracle* oracle() override { return nullptr; }
  void set_threads(int threads) override { threads_ = threads; }
  void load_library(const std::filesystem::path& file) override;

 private:
  int threads_ = 0;
};

}  // namespace milrun::python
