#include <ATen/Parallel.h>

#include "golden/selfcheck/torch/oracle.h"
#include "golden/sources/torch/torchscript.h"
#include "golden/sources/torch_module.h"

namespace milrun::golden {
namespace {

class LibtorchModule : public TorchModule {
 public:
  std::unique_ptr<SourceModel> load_torchscript(const std::filesystem::path& file) override {
    return open_torchscript(file);
  }
  OpOracle* oracle() override { return oracle_.get(); }
  void load_library(const std::filesystem::path& file) override { open_op_library(file); }
  void set_threads(int threads) override { at::set_num_threads(threads); }

 private:
  std::unique_ptr<OpOracle> oracle_ = make_aten_oracle();
};

}  // namespace
}  // namespace milrun::golden

extern "C" milrun::golden::TorchModule* milrun_torch_module() {
  return new milrun::golden::LibtorchModule;  // Never freed: libtorch may be gone by the time statics are destroyed.
}
