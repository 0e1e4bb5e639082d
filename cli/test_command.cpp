#include <iostream>
#include <thread>

#include "cli/command.h"
#include "cli/digest.h"
#include "cli/progress.h"
#include "golden/report/quoting.h"
#include "golden/report/wording.h"
#include "golden/suite/suite.h"
#include "runtime/io/files.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

struct TestFlags {
  std::vector<fs::path> folders;
  golden::Shard shard;
  std::vector<fs::path> torch_libraries;
  bool verbose = false;
  golden::SuiteOptions suite;
  ReportFlags reports;
  golden::ParityOptions options;
};

std::string describe(const golden::CaseResult& result, bool verbose) {
  if (!result.passed) return str("FAILED ", result.name, ": ", result.problem, "\n", result.text, "\n");
  std::string notes;
  if (result.culprit_right == false)
    notes += str("note ", result.name, ": culprit '", result.culprit, "' is not the labelled one\n");
  if (result.module_right == false)
    notes += str("note ", result.name, ": module '", result.module, "' is not the labelled one\n");
  return verbose ? notes + result.text : notes;
}

// A report may go into a case's folder, but not over what the case is made of.
void protect_cases(const std::vector<fs::path>& cases, const ReportFlags& reports) {
  if (reports.json.empty() && reports.junit.empty() && reports.html.empty()) return;
  std::vector<fs::path> inputs;
  for (const fs::path& folder : cases) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("model.") || name.ends_with(".npz") || name == "case.json" || name == "source.json")
        inputs.push_back(entry);
    }
  }
  require_separate({reports.json, reports.junit, reports.html}, inputs);
}

int run_cases(TestFlags flags, golden::TorchModule& torch) {
  std::vector<fs::path> cases = golden::find_cases(flags.folders);
  protect_cases(cases, flags.reports);
  // Machines may hold the cases at other paths.
  Digest digest;
  digest.add(option_words(flags.options));
  for (const fs::path& folder : cases) digest.add(fs::canonical(folder).filename().string());
  flags.shard.digest = digest.text();
  cases = flags.shard.take(cases, "cases");
  if (flags.suite.jobs > 1 && cases.size() > 1 && flags.options.run.session.threads == 0)
    flags.options.run.session.threads = 1;

  note_estimate(flags.options.run);
  Progress progress;
  size_t finished = 0;
  flags.suite.on_result = [&](const golden::CaseResult& result) {
    if (const std::string text = describe(result, flags.verbose); !text.empty()) {
      progress.clear();
      std::cout << golden::printable(text) << std::flush;
    }
    progress.show(str(++finished, " of ", cases.size(), " cases"));
  };
  const auto run = [&](const fs::path& folder) { return golden::run_case(folder, flags.options, torch); };
  const golden::Suite results{golden::run_suite(cases, run, flags.suite),
                              flags.shard.count > 1 ? std::optional(flags.shard) : std::nullopt};
  progress.clear();
  std::cout << golden::to_text(results) << std::flush;
  flags.reports.write(results);
  return std::ranges::all_of(results.cases, &golden::CaseResult::passed) ? 0 : 1;
}

}  // namespace

Action add_test(CLI::App& command, golden::TorchModule& torch) {
  const auto flags = std::make_shared<TestFlags>();
  flags->suite.jobs = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  command.add_option("DIR", flags->folders, "Folders to search for cases")->required();
  command.add_option("--jobs", flags->suite.jobs, "Cases to run at once (default: one per core)")
      ->check(CLI::Range(1, 1024));
  add_shard_flag(command, flags->shard);
  command.add_option("--timeout", flags->suite.timeout_seconds, "Seconds after which one case fails")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_flag("--ops", flags->options.check_ops, "Also check each op's kernel against libtorch");
  command.add_flag("--verbose", flags->verbose, "Print the report of every case");
  add_torch_library_flag(command, torch, flags->torch_libraries);
  add_verdict_flags(command, flags->options.judge.criteria);
  flags->reports.add_to(command);
  add_shared_flags(command, flags->options.run);
  return [flags, &torch] { return run_cases(*flags, torch); };
}

}  // namespace milrun::cli
