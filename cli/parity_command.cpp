#include <iostream>

#include "cli/command.h"
#include "cli/digest.h"
#include "cli/interrupt.h"
#include "cli/progress.h"
#include "golden/report/quoting.h"
#include "golden/report/rules.h"
#include "golden/report/wording.h"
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
  golden::Detail detail = golden::Detail::kBrief;
  golden::ParityOptions options;
  fs::path failing_inputs;
  fs::path data;
  golden::Shard shard{1, 0};
  std::vector<std::string> requirements;
};

std::string path_word(const fs::path& path) {
  return quote_for_shell(path.string().starts_with('-') ? ("." / path).string() : path.string());
}

std::string rerun_command(const ParityFlags& flags, const std::vector<fs::path>& archives, bool reads_data) {
  std::string command = "milrun parity " + path_word(flags.model.model);
  if (!flags.model.stage.empty()) command += " --stage " + quote_for_shell(flags.model.stage);
  if (!flags.source.torch.empty()) command += " --torch " + path_word(flags.source.torch);
  if (!flags.source.reference.empty()) command += " --reference " + path_word(flags.source.reference);
  for (const fs::path& library : flags.source.libraries) command += " --torch-library " + path_word(library);
  for (const fs::path& expected : flags.source.expected) command += " --expected " + path_word(expected);
  for (const fs::path& archive : archives) command += " --inputs " + path_word(archive);
  if (reads_data) command += str(" --data ", path_word(flags.data), " --fit ", name_of(flags.options.trials.fit));
  if (reads_data && flags.shard.count > 0) command += str(" --shard ", flags.shard.index, "/", flags.shard.count);
  for (const std::string& input :
       archives == flags.model.archives ? flags.model.single_inputs : std::vector<std::string>())
    command += " --input " + quote_for_shell(input);
  for (const std::string& requirement : flags.requirements) command += " --require " + quote_for_shell(requirement);
  return command + option_words(flags.options);
}

std::string digest_of(const ParityFlags& flags, const Program& program, const std::vector<fs::path>& samples) {
  Digest digest;
  digest.add(
      str(MILRUN_VERSION, option_words(flags.options), name_of(flags.options.trials.fit), join(flags.requirements)));
  digest.add_program(program);
  if (!flags.source.reference.empty() && flags.source.reference.extension() != ".onnx") {
    digest.add_program(*load_model(flags.source.reference, {flags.model.stage, /*is_optional=*/true}));
  } else {
    digest.add_file(flags.source.name());
  }
  for (const fs::path& archive : flags.model.archives) digest.add_file(archive);
  for (const std::string& input : flags.model.single_inputs) digest.add_file(input.substr(input.find('=') + 1));
  for (const fs::path& file : samples) {
    digest.add(file.lexically_relative(flags.data).string());
    for (size_t step = 0; step == 0 || fs::exists(golden::step_path(file, step)); ++step)
      digest.add_file(golden::step_path(file, step));
  }
  return digest.text();
}

golden::DataSet data_in(const ParityFlags& flags, const Function& function, const std::vector<fs::path>& files) {
  const auto next = [&flags, &function, files, position = size_t{0}]() mutable -> std::optional<golden::Sample> {
    if (position == files.size()) return std::nullopt;
    const fs::path& file = files[position++];
    return golden::sample_of(file.lexically_relative(flags.data),
                             [&] { return golden::read_sample_file(function, file, *flags.source.torch_module); });
  };
  return {next, std::ssize(files)};
}

bool holds_other_inputs(const fs::path& first, const golden::Steps& inputs) try {
  const auto is_same = [](const NamedDatum& a, const NamedDatum& b) {
    return a.name == b.name && identical(a.tensor(), b.tensor());
  };
  for (size_t step = 0; step < inputs.size(); ++step) {
    const fs::path file = golden::step_path(first, step);
    if (fs::exists(file) && !std::ranges::equal(read_npz(file), inputs[step], is_same)) return true;
  }
  return false;
} catch (const Error&) {
  return true;
}

// Many models are named `model`, and an earlier report's command must still find its inputs.
fs::path free_name_for(const fs::path& model, const golden::Steps& inputs) {
  const std::string stem = (fs::absolute(model) / "").lexically_normal().parent_path().stem();
  for (int count = 1;; ++count) {
    fs::path first = str(stem, count > 1 ? str("-", count) : "", ".failing.npz");
    if (!holds_other_inputs(first, inputs)) return first;
  }
}

// Drawn inputs are saved, and a user's own sample only on request. Otherwise the seed or the data repeats the failure.
void add_rerun(const ParityFlags& flags, golden::Report& report) {
  const bool saves_inputs =
      flags.failing_inputs.empty() ? report.are_inputs_drawn && report.is_of_one_sample : !report.inputs.empty();
  bool is_saved = saves_inputs;
  std::vector<fs::path> archives = saves_inputs ? std::vector<fs::path>() : flags.model.archives;
  try {
    const fs::path first = flags.failing_inputs.empty() && saves_inputs
                               ? free_name_for(flags.model.model, report.inputs)
                               : flags.failing_inputs;
    for (size_t step = 0; saves_inputs && step < report.inputs.size(); ++step) {
      write_npz(archives.emplace_back(golden::step_path(first, step)), report.inputs[step]);
    }
  } catch (const Error& error) {
    archives = flags.model.archives;
    is_saved = false;
    report.warnings.push_back({golden::Rule::kInputsNotSaved, {{"message", error.what()}}});
  }
  report.rerun = rerun_command(flags, archives, !flags.data.empty() && !(is_saved && report.is_of_one_sample));
}

void name_parts(const ParityFlags& flags, golden::Report& report) {
  report.model = flags.model.model.string() + (flags.model.stage.empty() ? "" : ", stage " + flags.model.stage);
  report.function = flags.options.run.plan.function;
  report.source = flags.source.name();
}

// An error that came before anything was measured is only a message.
bool has_report(const golden::Report& report) {
  return report.verdict != golden::Verdict::kError || report.measures.is_partial || report.measures.samples > 0;
}

// The headline is shown as soon as the verdict is known.
golden::Report judge_model(const ParityFlags& flags, bool& has_headline) {
  Progress progress;
  std::optional<GentleInterrupt> interrupt;
  golden::ParityOptions options = flags.options;
  options.list_ops = !flags.reports.html.empty();
  options.show = [&](const std::string& line) { progress.show(line); };
  options.on_verdict = [&](golden::Report report) {
    interrupt.reset();
    progress.clear();
    name_parts(flags, report);
    has_headline = has_report(report);
    if (has_headline) std::cout << headline_text(report, flags.detail) << std::flush;
  };
  for (const std::string& requirement : flags.requirements)
    options.judge.criteria.requirements.push_back(golden::parse_requirement(requirement));
  const std::shared_ptr<const Program> program = flags.model.load();
  const Function& function = program->function(options.run.plan.function);
  const golden::Steps inputs = flags.model.read_steps(function);
  const std::unique_ptr<golden::SourceModel> source = flags.source.open(inputs.size(), flags.model.stage, options);
  if (options.check_ops) options.use(*flags.source.torch_module);
  std::optional<golden::Shard> shard;
  if (!flags.data.empty()) {
    const std::vector<fs::path> files = golden::sample_files(function, flags.data);
    if (flags.shard.count > 0) shard = {flags.shard.index, flags.shard.count, digest_of(flags, *program, files)};
    options.trials.data = data_in(flags, function, shard ? shard->take(files, "samples") : files);
    options.trials.is_interrupt = GentleInterrupt::threw;
    interrupt.emplace();
  }

  golden::Report report = golden::check_parity(program, source.get(), inputs, options);
  if (report.verdict == golden::Verdict::kFail) add_rerun(flags, report);
  report.shard = shard;
  return report;
}

int check_model(const ParityFlags& flags) {
  std::vector<fs::path> read = flags.source.files(flags.model.archives.size());
  read.push_back(flags.data);
  flags.model.protect_from({flags.reports.json, flags.reports.junit, flags.reports.html, flags.failing_inputs}, read);
  const auto start = std::chrono::steady_clock::now();
  bool has_headline = false;
  golden::Report report = golden::report_or_error([&] { return judge_model(flags, has_headline); });
  name_parts(flags, report);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (has_report(report))
    std::cout << (has_headline ? body_text(report, flags.detail) : to_text(report, flags.detail)) << std::flush;
  flags.reports.write(report);
  const std::optional<golden::Finding>& mistake = report.diagnosis.mistake;
  require(has_report(report), sentence(report.summary), mistake ? "\n" + sentence(*mistake) : "");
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
                  "Where to save the sample that fails (default: only drawn inputs, as MODEL.failing.npz, here)")
      ->type_name("FILE");
  CLI::Option* data = command.add_option("--data", flags->data, "A folder of samples: .npz or .npy files, or pictures");
  data->type_name("DIR")->excludes("--expected");
  add_fit_flag(command, flags->options.trials.fit);
  add_shard_flag(command, flags->shard);
  command.get_option("--shard")->needs(data);
  command
      .add_option(
          "--require", flags->requirements,
          "A floor for psnr, cosine or top1, or a ceiling for kl, in place of the budget; each_cosine holds every row")
      ->allow_extra_args(false)
      ->type_name("[OUTPUT:]METRIC=LIMIT");
  command
      .add_option("--time-limit", flags->options.time_limit,
                  "Seconds for finding the place and the fix, after the verdict; 0 for neither")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_flag("--strict", flags->options.judge.criteria.strict, "Fail on a warning");
  add_verdict_flags(command, flags->options.judge.criteria);
  add_verbose_flag(command, flags->detail);
  flags->reports.add_to(command);
  add_shared_flags(command, flags->options.run);
  return [flags] { return check_model(*flags); };
}

}  // namespace milrun::cli
