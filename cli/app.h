#pragma once

namespace milrun::cli {

// The whole command line. Returns the exit status: 0 pass, 1 fail, 2 error.
int run(int argc, const char* const* argv);

}  // namespace milrun::cli
