#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/ir/program.h"

namespace milrun::testing {

inline constexpr std::string_view kReaders[] = {"program", "blob", "text", "npy", "pte"};

// Feeds mutated files to the readers, and runs whatever passes validation on both kernel sets.
class Campaign {
 public:
  // Its examples are every .mlpackage, .pte and .npz below the folders, and generated calls of every op.
  explicit Campaign(const std::vector<std::filesystem::path>& folders);

  enum class Outcome : uint8_t { kRefusedAtLoad, kRefusedAtRun, kAccepted };
  // The same examples, reader and seed always give the same file. Any exception but an `Error` is a fault, and is
  // passed on. A program that loads is shown on `log`.
  Outcome attempt(std::string_view reader, uint64_t seed, std::ostream* log = nullptr) const;

 private:
  struct Example {
    Program program;
    Features inputs;
  };
  class Attempt;

  std::vector<Example> examples_;
  std::vector<std::string> arrays_;
  std::vector<std::string> ptes_;
};

}  // namespace milrun::testing
