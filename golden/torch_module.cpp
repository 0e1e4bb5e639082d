#include "golden/torch_module.h"

#include <dlfcn.h>

#include "base/error.h"
#include "golden/parity.h"

namespace milrun::golden {
namespace {

TorchModule* (*replacement)() = nullptr;

TorchModule* load_module() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_module), &own);
  const std::filesystem::path file = std::filesystem::path(own.dli_fname).replace_filename("libmilrun_torch.so");
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "milrun_torch_module") : nullptr;
  if (entry == nullptr) throw Error("this needs libtorch, which could not be loaded: ", dlerror());
  return reinterpret_cast<TorchModule* (*)()>(entry)();
}

}  // namespace

TorchModule& torch_module() {
  static TorchModule* const kModule = replacement != nullptr ? replacement() : load_module();
  return *kModule;
}

void load_torch_library(const std::filesystem::path& file) {
  torch_module();  // So that the library finds this libtorch, and loads no other.
  if (dlopen(std::filesystem::absolute(file).c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return;
  throw Error("cannot load the op library: ", dlerror(), "; it must be built for the libtorch that milrun uses");
}

void replace_torch_module(TorchModule* (*load)()) { replacement = load; }

void use_torch(ParityOptions& options) {
  if (replacement == nullptr || options.check_ops) options.oracle = &torch_module().oracle();
  if (options.threads > 0) torch_module().set_threads(options.threads);
}

}  // namespace milrun::golden
