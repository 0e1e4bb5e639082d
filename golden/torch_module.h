#pragma once

#include <filesystem>
#include <memory>

namespace milrun::golden {

class OpOracle;
class SourceModel;
struct ParityOptions;

// What the libtorch module offers. Its code is in golden/torch/.
class TorchModule {
 public:
  virtual ~TorchModule() = default;

  virtual std::unique_ptr<SourceModel> load_torchscript(const std::filesystem::path& file) = 0;
  virtual OpOracle& oracle() = 0;
  virtual void set_threads(int threads) = 0;
};

// Loads the module from beside the milrun library, on first use.
TorchModule& torch_module();

// Loads a shared library that adds ops to libtorch, such as torchvision's. It is code, and runs at once.
void load_torch_library(const std::filesystem::path& file);

// For a host that brings its own torch, as the Python package does. Its oracle is asked for only where the user wants
// ops checked, so it may throw for want of one.
void replace_torch_module(TorchModule* (*load)());

// Gives `options` the oracle, and libtorch their thread count.
void use_torch(ParityOptions& options);

}  // namespace milrun::golden
