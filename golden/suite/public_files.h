#pragma once

#include <filesystem>
#include <string>

#include "runtime/session/session.h"

namespace milrun::golden {

// A case may hold its model in any form: the first of model.mlpackage, .mlmodelc, .mlmodel and .mil that is there.
std::filesystem::path model_in(const std::filesystem::path& folder);

// Runs the model of a folder once at fp32, on its inputs.npz or on drawn inputs, and throws what milrun refuses. Says
// which output is further from the folder's expected.npz than a thousandth of its largest value; empty if none is.
std::string run_public_file(const std::filesystem::path& folder, RunOptions options);

}  // namespace milrun::golden
