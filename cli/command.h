#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "golden/parity.h"

// Each command's file declares its flags and says what to do with them. The work itself is in the library.
namespace milrun::cli {

// What runs once the flags are parsed. It returns the exit status, or throws an `Error` for status 2.
using Action = std::function<int()>;

Action add_run(CLI::App& command, golden::TorchModule& torch);
Action add_inspect(CLI::App& command, golden::TorchModule& torch);
Action add_check(CLI::App& command, golden::TorchModule& torch);
Action add_parity(CLI::App& command, golden::TorchModule& torch);
Action add_test(CLI::App& command, golden::TorchModule& torch);
Action add_merge(CLI::App& command, golden::TorchModule& torch);
Action add_reduce(CLI::App& command, golden::TorchModule& torch);
Action add_bench(CLI::App& command, golden::TorchModule& torch);
Action add_ops(CLI::App& command, golden::TorchModule& torch);
Action add_explain(CLI::App& command, golden::TorchModule& torch);
Action add_rules(CLI::App& command, golden::TorchModule& torch);
Action add_fuzz(CLI::App& command, golden::TorchModule& torch);

// --precision, --kernels, --threads, --function, --seed and the limits, which every command takes.
void add_shared_flags(CLI::App& command, RunOptions& options);
// For commands whose output would not say that --precision ane is an estimate.
void note_estimate(const RunOptions& options);
// --torch-library, which loads each library as it is parsed, and notes it in `loaded`.
void add_torch_library_flag(CLI::App& command, golden::TorchModule& torch, std::vector<std::filesystem::path>& loaded);
// --budget, --atol, --rtol and --ignore.
void add_verdict_flags(CLI::App& command, golden::Criteria& criteria);
// The flags that give the options on which a verdict depends, each after a space.
std::string option_words(const golden::ParityOptions& asked);

void add_shard_flag(CLI::App& command, golden::Shard& shard);
void add_verbose_flag(CLI::App& command, golden::Detail& detail);
void add_fit_flag(CLI::App& command, Fit& fit);
void add_stage_flag(CLI::App& command, std::string& stage);

// The model with --stage, --inputs and --input.
struct ModelFlags {
  void add_to(CLI::App& command);
  std::shared_ptr<const Program> load() const;
  // Empty if no input was given.
  golden::Steps read_steps(const Function& function) const;
  // Refuses to write `outputs` over the model, its inputs or the `other` files that the command reads.
  void protect_from(const std::vector<std::filesystem::path>& outputs,
                    std::vector<std::filesystem::path> other = {}) const;

  std::filesystem::path model;
  std::string stage;
  std::vector<std::filesystem::path> archives;
  std::vector<std::string> single_inputs;
};

// --torch, --reference and --expected.
struct SourceFlags {
  void add_to(CLI::App& command, golden::TorchModule& module);
  // Null if none was given.
  std::unique_ptr<golden::SourceModel> open(size_t steps, const std::string& stage,
                                            golden::ParityOptions& options) const;
  std::string name() const { return (!expected.empty() ? expected[0] : torch.empty() ? reference : torch).string(); }

  // All that `open` reads for so many steps.
  std::vector<std::filesystem::path> files(size_t steps) const;

  golden::TorchModule* torch_module = nullptr;
  std::filesystem::path torch;
  std::filesystem::path reference;
  std::vector<std::filesystem::path> libraries;
  std::vector<std::filesystem::path> expected;
};

// --json, --junit and --html.
struct ReportFlags {
  void add_to(CLI::App& command);

  template <class Results>
  void write(const Results& results) const {
    write_one(json, [&] { return to_json(results); });
    write_one(junit, [&] { return to_junit(results); });
    write_one(html, [&] { return to_html(results); });
  }

  std::filesystem::path json;
  std::filesystem::path junit;
  std::filesystem::path html;

 private:
  static void write_one(const std::filesystem::path& path, const std::function<std::string()>& render);
};

}  // namespace milrun::cli
