#pragma once

#include <filesystem>
#include <memory>

#include "base/error.h"
#include "golden/sources/source.h"

namespace milrun::golden {

class OpOracle;

// The torch that a front end brings, and what else only it can open.
class TorchModule {
 public:
  virtual ~TorchModule() = default;

  virtual std::unique_ptr<SourceModel> load_torchscript(const std::filesystem::path& file) = 0;
  virtual std::unique_ptr<SourceModel> load_onnx(const std::filesystem::path& file) {
    throw Error("ONNX Runtime comes through the Python package: run `python -m milrun parity` for ", file.string());
  }
  // Upright pixels. Not `defined` if the front end has no reader of its own.
  virtual Tensor open_picture(const std::filesystem::path& /*file*/) { return {}; }
  // Null where there is none, as in the Python package.
  virtual OpOracle* oracle() = 0;
  virtual void set_threads(int threads) = 0;
  // Loads a shared library that adds ops, such as torchvision's. It is code, and runs at once.
  virtual void load_library(const std::filesystem::path& file) = 0;
};

// The module from beside the milrun library, which is loaded on first use. Its code is in the folders named torch/.
TorchModule& libtorch();

// For `load_library`, once torch itself is loaded, so that the library finds that one and loads no other.
void open_op_library(const std::filesystem::path& file);

}  // namespace milrun::golden
