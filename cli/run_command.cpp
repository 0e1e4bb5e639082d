#include <iostream>

#include "cli/command.h"
#include "golden/experiment/samples.h"
#include "golden/report/quoting.h"
#include "golden/report/rules.h"
#include "golden/suite/cases.h"
#include "golden/verdict/open_behaviour.h"
#include "runtime/io/arrays.h"
#include "runtime/io/feature_files.h"
#include "runtime/session/recorder.h"

namespace milrun::cli {
namespace {

struct RunFlags {
  ModelFlags model;
  RunOptions options;
  std::filesystem::path output;
  std::vector<std::string> saved;
  bool save_all = false;
};

// Leaves the ops that have nothing to warn of to the passes.
struct OpenOpsOnly : golden::OpenBehaviour {
  bool watches(const Operation& op) const override { return op.def->open_behaviour != nullptr; }
};

void write_outputs(const Function& function, const std::filesystem::path& path, const Features& outputs) {
  if (path.extension() != ".png") return write_npz(path, outputs);
  require(outputs.size() == 1, "a PNG file holds one image, but there are ", outputs.size(), " outputs; use an .npz");
  write_image_output(function, outputs[0], path);
}

int run_model(const RunFlags& flags) {
  std::vector<std::filesystem::path> files = {flags.output};
  while (files.size() < flags.model.archives.size()) files.push_back(golden::step_path(flags.output, files.size()));
  flags.model.protect_from(files);
  PlanOptions options = flags.options.plan;
  options.weights = flags.saved.empty() ? PlanOptions::Weights::kCompressed : PlanOptions::Weights::kOnDemand;
  const auto plan = std::make_shared<const Plan>(flags.model.load(), options);
  golden::Steps inputs = flags.model.read_steps(plan->function());
  if (inputs.empty()) inputs.push_back(golden::draw_inputs(plan->function(), flags.options.session.seed));

  SessionOptions running = flags.options.session;
  running.runs_once = inputs.size() == 1;
  Session session(plan, running);
  OpenOpsOnly open;
  golden::Steps outputs;
  for (const Features& step : inputs) {
    Recorder recorder = flags.save_all ? Recorder(*plan) : Recorder(*plan, flags.saved);
    Observers observers{&open, &recorder};
    outputs.push_back(recorder.add_to(session.run(step, &observers)));
  }
  // Only now, so that a step which fails leaves no file from an earlier one.
  for (size_t step = 0; step < outputs.size(); ++step) {
    write_outputs(plan->function(), files[step], outputs[step]);
  }
  note_estimate(flags.options);
  for (const golden::Finding& warning : open.warnings()) {
    std::cerr << golden::printable("warning: " + sentence_with_op(warning)) << '\n';
  }
  return 0;
}

}  // namespace

Action add_run(CLI::App& command, golden::TorchModule& /*torch*/) {
  const auto flags = std::make_shared<RunFlags>();
  flags->model.add_to(command);
  command
      .add_option("--output", flags->output,
                  "Where to write; step N goes to OUT.N.npz. A lone image output may go to a .png")
      ->required()
      ->type_name("OUT.npz");
  command.add_option("--save", flags->saved, "Intermediate values to write as well, by their MIL names")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("NAME,...");
  command.add_flag("--save-all", flags->save_all, "Write every op's results as well");
  add_shared_flags(command, flags->options);
  return [flags] { return run_model(*flags); };
}

}  // namespace milrun::cli
