#include <iostream>

#include "cli/command.h"
#include "runtime/ops/op_table.h"

namespace milrun::cli {

Action add_ops(CLI::App& /*command*/) {
  return [] {
    std::cout << op_table();
    return 0;
  };
}

}  // namespace milrun::cli
