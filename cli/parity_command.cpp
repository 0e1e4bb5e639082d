#include <iostream>

#include "cli/command.h"
#include "cli/progress.h"
#include "golden/cases.h"
#include "golden/quoting.h"
#include "golden/suite.h"
#include "golden/torch_module.h"
#include "golden/wording.h"
#include "runtime/io/arrays.h"
#include "runtime/io/model.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;
using golden::quote_for_shell;

struct ParityFlags {
  ModelFlags model;
  SourceFlags source;
  ReportFlags reports;
  golden::ParityOptions options;
  fs::path failing_inputs;
};

std::string path_word(const fs::path& path) {
  return quote_for_shell(path.string().starts_with('-') ? ("." / path).string() : path.string());
}

std::string rerun_command(const ParityFlags& flags, const std::vector<fs::path>& archives) {
  const golden::ParityOptions& options = flags.options;
  const golden::ParityOptions defaults;
  std::string command = "milrun parity " + path_word(flags.model.model);
  if (!flags.source.torch.empty()) command += " --torch " + path_word(flags.source.torch);
  for (const fs::path& library : flags.source.libraries) command += " --torch-library " + path_word(library);
  for (const fs::path& expected : flags.source.expected) command += " --expected " + path_word(expected);
  for (const fs::path& archive : archives) command += " --inputs " + path_word(archive);
  for (const std::string& input : flags.model.single_inputs) command += " --input " + quote_for_shell(input);
  if (options.check_ops) command += " --ops";
  if (!options.plan.function.empty()) command += " --function " + quote_for_shell(options.plan.function);
  if (options.plan.precision != defaults.plan.precision)
    command += str(" --precision ", name_of(options.plan.precision));
  if (options.plan.kernels != defaults.plan.kernels) command += str(" --kernels ", name_of(options.plan.kernels));
  if (options.seed != defaults.seed) command += str(" --seed ", options.seed);
  if (options.budget != defaults.budget) command += " --budget " + golden::precise(options.budget);
  if (options.tolerance)
    command +=
        str(" --atol ", golden::precise(options.tolerance->atol), " --rtol ", golden::precise(options.tolerance->rtol));
  return command;
}

// Inputs that were drawn are saved, so that the failure can be repeated. If they cannot be, the seed repeats it.
void add_rerun(const ParityFlags& flags, bool were_drawn, golden::Report& report) {
  std::vector<fs::path> archives = flags.model.archives;
  const fs::path model_name = (fs::absolute(flags.model.model) / "").lexically_normal().parent_path().stem();
  const fs::path first =
      flags.failing_inputs.empty() ? fs::path(model_name.string() + ".failing.npz") : flags.failing_inputs;
  try {
    for (size_t step = 0; were_drawn && step < report.inputs.size(); ++step) {
      write_npz(archives.emplace_back(golden::step_path(first, step)), report.inputs[step]);
    }
  } catch (const Error& error) {
    archives.clear();
    report.warnings.push_back({"", str("the failing inputs were not saved: ", error.what())});
  }
  report.rerun = rerun_command(flags, archives);
}

golden::Report judge_model(const ParityFlags& flags) try {
  Progress progress;
  golden::ParityOptions options = flags.options;
  options.list_ops = !flags.reports.html.empty();
  options.progress = [&](std::string_view work) { progress.show(work); };
  const std::shared_ptr<const Program> program = load_model(flags.model.model);
  const golden::Steps inputs = flags.model.read_steps(program->function(options.plan.function));
  const std::unique_ptr<golden::SourceModel> source = flags.source.open(inputs.size(), options);
  if (options.check_ops) golden::use_torch(options);

  golden::Report report = golden::check_parity(program, source.get(), inputs, options);
  if (report.verdict == golden::Verdict::kFail) add_rerun(flags, inputs.empty(), report);
  return report;
} catch (const Error& error) {
  return golden::error_report(error.what());
}

int check_model(const ParityFlags& flags) {
  flags.model.protect_from({flags.reports.json, flags.reports.junit, flags.reports.html, flags.failing_inputs},
                           flags.source.files(flags.model.archives.size()));
  golden::Report report = judge_model(flags);
  report.model = flags.model.model.string();
  report.source = flags.source.name();
  if (report.verdict != golden::Verdict::kError) std::cout << to_text(report) << std::flush;
  flags.reports.write(report);
  require(report.verdict != golden::Verdict::kError, report.summary);
  return static_cast<int>(report.verdict);
}

}  // namespace

Action add_parity(CLI::App& command) {
  const auto flags = std::make_shared<ParityFlags>();
  flags->model.add_to(command);
  flags->source.add_to(command);
  command.add_flag("--ops", flags->options.check_ops, "Check each op's kernel against libtorch; this needs no source");
  command
      .add_option("--failing-inputs", flags->failing_inputs,
                  "Where to save drawn inputs that fail (default: MODEL.failing.npz, here)")
      ->type_name("FILE");
  add_verdict_flags(command, flags->options);
  flags->reports.add_to(command);
  add_shared_flags(command, flags->options);
  return [flags] { return check_model(*flags); };
}

}  // namespace milrun::cli
