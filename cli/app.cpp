#include "cli/app.h"

#include <iostream>

#include "cli/command.h"
#include "golden/report/quoting.h"

namespace milrun::cli {
namespace {

struct Command {
  const char* name;
  const char* help;
  Action (*add)(CLI::App&, golden::TorchModule&);
};

constexpr Command kCommands[] = {
    {"run", "Run a model and save its outputs", add_run},
    {"inspect", "Show a model's inputs, outputs, ops and program", add_inspect},
    {"check", "Say whether Core ML will load a model, and what of it the Neural Engine can run", add_check},
    {"parity", "Say whether a model computes what its source does and, if not, why and where", add_parity},
    {"explain", "Say what a rule finds, why that matters, and what to change", add_explain},
    {"test", "Run every case folder under the given folders", add_test},
    {"merge", "Make one report of the JSON reports of all shards", add_merge},
    {"reduce", "Cut a failing model down to a small case folder", add_reduce},
    {"bench", "Time a model", add_bench},
    {"ops", "List the ops, their dtypes, and what milrun does where MIL is silent", add_ops},
    {"rules", "List all that a report can say, with examples and fixes", add_rules},
    {"fuzz", "Check milrun's own kernels against libtorch on generated calls", add_fuzz},
};

int report_error(std::string_view message) {
  std::cerr << "error: " << golden::printable(message) << '\n';
  return static_cast<int>(golden::Verdict::kError);
}

}  // namespace

int run(int argc, const char* const* argv, golden::TorchModule& torch) {
  CLI::App app("Runs Core ML programs on any CPU, and checks them against their PyTorch source.", "milrun");
  app.set_version_flag("--version", MILRUN_VERSION);
  app.require_subcommand(0, 1);
  std::vector<std::pair<CLI::App*, Action>> actions;
  for (const Command& command : kCommands) {
    CLI::App* flags = app.add_subcommand(command.name, command.help);
    actions.emplace_back(flags, command.add(*flags, torch));
  }
  // After the commands, which would inherit it.
  app.footer(
      "The Python package adds `milrun convert`, which converts a model, `milrun generate`, which runs a language "
      "model, and `milrun sweep`, which hunts for bugs in coremltools.");
  if (const std::string_view name = argc > 1 ? argv[1] : "";
      name == "convert" || name == "generate" || name == "sweep") {
    return report_error(
        str(name, " is part of the Python package. In a checkout: PYTHONPATH=build/python .env/bin/python -m milrun ",
            name));
  }
  try {
    app.parse(argc, argv);
    for (const auto& [flags, action] : actions) {
      if (flags->parsed()) return action();
    }
    std::cerr << app.help();
    return report_error("no command was given");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report_error(std::string(error.what()) + " (see --help)");
  } catch (const std::bad_alloc&) {
    return report_error("out of memory");
  } catch (const std::exception& error) {
    return report_error(error.what());
  }
}

}  // namespace milrun::cli
