#pragma once

#include <filesystem>
#include <memory>

#include "golden/sources/source.h"

namespace milrun::golden {

// A traced or scripted module, as `torch.jit.save` writes it. It is run in evaluation mode, without gradients.
std::unique_ptr<SourceModel> open_torchscript(const std::filesystem::path& file);

}  // namespace milrun::golden
