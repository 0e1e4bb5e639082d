#pragma once

#include "golden/sources/torch_module.h"

namespace milrun::cli {

// The whole command line. Returns the exit status: 0 pass, 1 fail, 2 error.
int run(int argc, const char* const* argv, golden::TorchModule& torch);

}  // namespace milrun::cli
