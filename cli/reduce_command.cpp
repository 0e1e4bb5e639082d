#include <iostream>

#include "cli/command.h"
#include "cli/progress.h"
#include "golden/reduce.h"
#include "golden/report/quoting.h"
#include "golden/report/rules.h"
#include "golden/report/wording.h"
#include "golden/suite/cases.h"
#include "runtime/io/model.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

struct ReduceFlags {
  ModelFlags model;
  SourceFlags source;
  golden::ParityOptions options;
  fs::path output;
};

// The case is the folder itself where that loses nothing, and otherwise a new folder inside it.
fs::path case_folder(const fs::path& output) {
  if (!fs::exists(output) || fs::is_empty(output)) return output;
  fs::path folder = output / "reduced";
  for (int number = 2; fs::exists(folder); ++number) folder = output / str("reduced-", number);
  return folder;
}

int reduce_model(const ReduceFlags& flags) {
  require(!fs::exists(flags.output) || fs::is_directory(flags.output), flags.output.string(), " is not a folder");
  Progress progress;
  golden::ParityOptions options = flags.options;
  options.progress = [&](golden::Work work) { progress.show(describe(work)); };
  const std::shared_ptr<const Program> program = flags.model.load();
  const Function& function = program->function(options.run.plan.function);
  const golden::Steps inputs = flags.model.read_steps(function);
  const std::unique_ptr<golden::SourceModel> source = flags.source.open(inputs.size(), flags.model.stage, options);

  golden::Reduction reduction = golden::reduce(program, source.get(), inputs, options);
  progress.clear();
  golden::Report& original = reduction.original;
  require(original.verdict != golden::Verdict::kError, sentence(original.summary));
  require(original.verdict == golden::Verdict::kFail,
          "there is nothing to reduce, since the model passes: ", sentence(original.summary));
  original.model = flags.model.model.string();
  original.source = flags.source.name();
  reduction.report.diagnosis.source_op = original.diagnosis.source_op;
  reduction.report.diagnosis.module = original.diagnosis.module;

  const fs::path folder = case_folder(flags.output);
  if (folder.has_parent_path()) fs::create_directories(folder.parent_path());
  golden::write_case(folder, *reduction.program, reduction.inputs, reduction.expected, reduction.report);
  std::cout << to_text(original)
            << golden::printable(str("wrote ", folder.string(), ": ", reduction.program->function().operation_count,
                                     " of ", golden::counted(function.operation_count, "op"),
                                     ", which fail the same way\n"));
  return 0;
}

}  // namespace

Action add_reduce(CLI::App& command, golden::TorchModule& torch) {
  const auto flags = std::make_shared<ReduceFlags>();
  flags->model.add_to(command);
  flags->source.add_to(command, torch);
  command.add_option("--output", flags->output, "The case folder to write; if it is not empty, a new folder inside it")
      ->required()
      ->type_name("DIR");
  add_verdict_flags(command, flags->options.judge.criteria);
  add_shared_flags(command, flags->options.run);
  return [flags] { return reduce_model(*flags); };
}

}  // namespace milrun::cli
