#include <iostream>

#include "cli/command.h"
#include "golden/report/rules.h"
#include "runtime/ops/op_table.h"

namespace milrun::cli {

Action add_ops(CLI::App& /*command*/, golden::TorchModule& /*torch*/) {
  return [] {
    std::cout << op_table();
    return 0;
  };
}

Action add_explain(CLI::App& command, golden::TorchModule& /*torch*/) {
  const CLI::Option* rule = command.add_option("RULE", "A name that a report or `milrun rules` gives")->required();
  return [rule] {
    std::cout << golden::rule_page(golden::rule_named(rule->as<std::string>()));
    return 0;
  };
}

Action add_rules(CLI::App& command, golden::TorchModule& /*torch*/) {
  const CLI::Option* device = command.add_flag("--device", "Only what Core ML refuses, with the evidence");
  return [device] {
    std::cout << (device->count() > 0 ? golden::device_rule_table() : golden::rule_table());
    return 0;
  };
}

}  // namespace milrun::cli
