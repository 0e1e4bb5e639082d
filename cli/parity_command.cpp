#include <iostream>

#include "cli/command.h"
#include "cli/progress.h"
#include "golden/report/quoting.h"
#include "golden/report/rules.h"
#include "golden/report/wording.h"
#include "golden/suite/cases.h"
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
  const RunOptions& options = flags.options.run;
  const golden::Criteria& criteria = flags.options.judge.criteria;
  const RunOptions defaults;
  std::string command = "milrun parity " + path_word(flags.model.model);
  if (!flags.source.torch.empty()) command += " --torch " + path_word(flags.source.torch);
  for (const fs::path& library : flags.source.libraries) command += " --torch-library " + path_word(library);
  for (const fs::path& expected : flags.source.expected) command += " --expected " + path_word(expected);
  for (const fs::path& archive : archives) command += " --inputs " + path_word(archive);
  for (const std::string& input : flags.model.single_inputs) command += " --input " + quote_for_shell(input);
  if (flags.options.check_ops) command += " --ops";
  if (flags.options.strict) command += " --strict";
  if (!options.plan.function.empty()) command += " --function " + quote_for_shell(options.plan.function);
  if (options.plan.precision != defaults.plan.precision)
    command += str(" --precision ", name_of(options.plan.precision));
  if (options.plan.kernels != defaults.plan.kernels) command += str(" --kernels ", name_of(options.plan.kernels));
  if (options.session.seed != defaults.session.seed) command += str(" --seed ", options.session.seed);
  if (criteria.budget != golden::policy::kDefaultBudget) command += " --budget " + golden::precise(criteria.budget);
  if (criteria.tolerance)
    command += str(" --atol ", golden::precise(criteria.tolerance->atol), " --rtol ",
                   golden::precise(criteria.tolerance->rtol));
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
    report.warnings.push_back({golden::Rule::kInputsNotSaved, {{"message", error.what()}}});
  }
  report.rerun = rerun_command(flags, archives);
}

golden::Report judge_model(const ParityFlags& flags) {
  Progress progress;
  golden::ParityOptions options = flags.options;
  options.list_ops = !flags.reports.html.empty();
  options.progress = [&](golden::Work work) { progress.show(describe(work)); };
  const std::shared_ptr<const Program> program = load_model(flags.model.model);
  const golden::Steps inputs = flags.model.read_steps(program->function(options.run.plan.function));
  const std::unique_ptr<golden::SourceModel> source = flags.source.open(inputs.size(), options);
  if (options.check_ops) options.use(*flags.source.torch_module);

  golden::Report report = golden::check_parity(program, source.get(), inputs, options);
  if (report.verdict == golden::Verdict::kFail) add_rerun(flags, inputs.empty(), report);
  return report;
}

int check_model(const ParityFlags& flags) {
  flags.model.protect_from({flags.reports.json, flags.reports.junit, flags.reports.html, flags.failing_inputs},
                           flags.source.files(flags.model.archives.size()));
  golden::Report report = golden::report_or_error([&] { return judge_model(flags); });
  report.model = flags.model.model.string();
  report.source = flags.source.name();
  if (report.verdict != golden::Verdict::kError) std::cout << to_text(report) << std::flush;
  flags.reports.write(report);
  const std::optional<golden::Finding>& mistake = report.diagnosis.mistake;
  require(report.verdict != golden::Verdict::kError, sentence(report.summary),
          mistake ? "\n" + sentence(*mistake) : "");
  return static_cast<int>(report.verdict);
}

}  // namespace

Action add_parity(CLI::App& command, golden::TorchModule& torch) {
  const auto flags = std::make_shared<ParityFlags>();
  flags->model.add_to(command);
  flags->source.add_to(command, torch);
  command.add_flag("--ops", flags->options.check_ops, "Check each op's kernel against libtorch; this needs no source");
  command
      .add_option("--failing-inputs", flags->failing_inputs,
                  "Where to save drawn inputs that fail (default: MODEL.failing.npz, here)")
      ->type_name("FILE");
  command.add_flag("--strict", flags->options.strict, "Fail on a warning");
  add_verdict_flags(command, flags->options.judge.criteria);
  flags->reports.add_to(command);
  add_shared_flags(command, flags->options.run);
  return [flags] { return check_model(*flags); };
}

}  // namespace milrun::cli
