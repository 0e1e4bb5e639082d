#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/ir/program.h"

namespace milrun::cli {

// Tells whether two shards were of one run. It guards against accidents, not against forgery.
class Digest {
 public:
  void add(std::string_view bytes);
  // Its contents or, if it cannot be read, only that.
  void add_file(const std::filesystem::path& file);
  // By what it computes, since a package that is converted again has other dates and identifiers.
  void add_program(const Program& program);

  std::string text() const;

 private:
  uint64_t value_ = 0;
};

}  // namespace milrun::cli
