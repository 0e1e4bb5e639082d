#include <iostream>

#include "cli/command.h"
#include "golden/report/check_report.h"
#include "runtime/io/files.h"
#include "runtime/io/model.h"

namespace milrun::cli {
namespace {

struct CheckFlags {
  std::filesystem::path model;
  std::string stage;
  std::filesystem::path json;
  std::filesystem::path html;
  RunOptions options;
};

int check_file(const CheckFlags& flags) {
  require_separate({flags.json, flags.html}, {flags.model});
  golden::ModelCheck check = golden::check_model(*load_model(flags.model, {flags.stage}), flags.options.plan.function);
  check.model = flags.model.string() + (flags.stage.empty() ? "" : ", stage " + flags.stage);
  std::cout << to_text(check) << std::flush;
  if (!flags.json.empty()) write_file(flags.json, to_json(check));
  if (!flags.html.empty()) write_file(flags.html, to_html(check));
  return check.refusals() > 0 ? 1 : 0;
}

}  // namespace

Action add_check(CLI::App& command, golden::TorchModule& /*torch*/) {
  const auto flags = std::make_shared<CheckFlags>();
  command.add_option("MODEL", flags->model, "The Core ML model")->required();
  add_stage_flag(command, flags->stage);
  command.add_option("--json", flags->json, "Write the findings and the ops as JSON")->type_name("FILE");
  command.add_option("--html", flags->html, "Write them as one self-contained page")->type_name("FILE");
  add_shared_flags(command, flags->options);
  return [flags] { return check_file(*flags); };
}

}  // namespace milrun::cli
