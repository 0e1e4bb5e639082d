#pragma once

#include <filesystem>
#include <memory>

#include "runtime/io/files.h"
#include "runtime/io/pipeline.h"

namespace milrun {

// Reads a model and checks it. Large weight files stay mapped for as long as a tensor refers to them.
std::shared_ptr<const Program> load_model(const std::filesystem::path& path, const Stage& stage = {});
// The same for a model that is one file, with these contents.
Program read_model(const std::filesystem::path& path, const Bytes& file, const Stage& stage = {});

// Writes an .mlpackage that coremltools opens, whole or not at all. Constants that nothing uses are left out.
void save_package(const Program& program, const std::filesystem::path& path);

}  // namespace milrun
