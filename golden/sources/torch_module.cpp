#include "golden/sources/torch_module.h"

#include <dlfcn.h>

#include "base/error.h"

namespace milrun::golden {
namespace {

TorchModule* load_module() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_module), &own);
  const std::filesystem::path file = std::filesystem::path(own.dli_fname).replace_filename("libmilrun_torch.so");
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "milrun_torch_module") : nullptr;
  if (entry == nullptr) throw Error("this needs libtorch, which could not be loaded: ", dlerror());
  return reinterpret_cast<TorchModule* (*)()>(entry)();
}

class LoadedOnDemand : public TorchModule {
 public:
  std::unique_ptr<SourceModel> load_torchscript(const std::filesystem::path& file) override {
    return loaded().load_torchscript(file);
  }
  OpOracle* oracle() override { return loaded().oracle(); }
  void set_threads(int threads) override { loaded().set_threads(threads); }
  void load_library(const std::filesystem::path& file) override { loaded().load_library(file); }

 private:
  static TorchModule& loaded() {
    static TorchModule* const kModule = load_module();
    return *kModule;
  }
};

}  // namespace

TorchModule& libtorch() {
  static LoadedOnDemand module;
  return module;
}

void open_op_library(const std::filesystem::path& file) {
  if (dlopen(std::filesystem::absolute(file).c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return;
  throw Error("cannot load the op library: ", dlerror(), "; it must be built for the libtorch that milrun uses");
}

}  // namespace milrun::golden
