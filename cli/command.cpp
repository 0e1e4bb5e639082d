#include "cli/command.h"

#include <iostream>
#include <map>

#include "base/error.h"
#include "base/limits.h"
#include "golden/experiment/package_source.h"
#include "golden/report/quoting.h"
#include "golden/report/rules.h"
#include "golden/report/wording.h"
#include "runtime/io/arrays.h"
#include "runtime/io/feature_files.h"
#include "runtime/io/files.h"
#include "runtime/io/model.h"

namespace milrun::cli {
namespace {

template <class Choice>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Choice& chosen,
                        std::initializer_list<Choice> listed, const std::string& help) {
  const std::vector<Choice> choices(listed);
  std::vector<std::string> names;
  for (const Choice choice : choices) names.emplace_back(name_of(choice));
  const auto choose = [&chosen, choices, names](const std::string& name) {
    chosen = choices[std::ranges::find(names, name) - names.begin()];
  };
  return command.add_option_function<std::string>(flag, choose, help)
      ->check(CLI::IsMember(names))
      ->default_str(names.front());
}

void add_limit_flags(CLI::App& command) {
  const auto add_size = [&](const std::string& flag, uint64_t& bytes, const std::string& help) {
    command.add_option(flag, bytes, help)->transform(CLI::AsSizeValue(false))->option_text("SIZE")->group("Limits");
  };
  add_size("--max-tensor-size", limits().tensor_bytes, "The largest tensor, such as 500MB (default: 16GB)");
  add_size("--max-memory", limits().memory_bytes,
           "All tensors together, without the weight files (default: the machine's memory, or less under a control "
           "group or ulimit)");
  add_size("--max-unpacked-size", limits().unpacked_bytes, "What one archive may unpack to (default: half of that)");
  command.add_option("--max-nesting", limits().nesting, "The depth of blocks, pipelines and brackets")
      ->check(CLI::Range(1, Limits::kMostNesting))
      ->capture_default_str()
      ->group("Limits");
  command
      .add_option("--max-loop-iterations", limits().loop_iterations,
                  "Of one loop with those inside it, of a list, and of a recurrent op on no data")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str()
      ->group("Limits");
}

}  // namespace

void add_shared_flags(CLI::App& command, RunOptions& options) {
  for (CLI::Option* flag :
       {add_choice(command, "--precision", options.plan.precision, kPrecisions,
                   "declared: compute at fp32 or wider, and round each result to its declared dtype. fp32, fp64: hold "
                   "floats at that width; constants keep their stored values. ane: estimate the Neural Engine"),
        add_choice(command, "--kernels", options.plan.kernels, {KernelSet::kTuned, KernelSet::kReference},
                   "Vectorized and threaded kernels, or the plain loops that they are held to"),
        command
            .add_option("--threads", options.session.threads,
                        "Threads to use; results do not depend on it (default: every core)")
            ->check(CLI::Range(1, 1024)),
        command.add_option("--function", options.plan.function, "The function of a multifunction model"),
        command.add_option("--seed", options.session.seed, "For drawn inputs, random ops and noise")
            ->capture_default_str()})
    flag->group("Running");
  add_limit_flags(command);
}

void note_estimate(const RunOptions& options) {
  if (options.plan.precision == Precision::kAne)
    std::cerr << "note: " << golden::sentence({golden::Rule::kEstimated}) << '\n';
}

void add_torch_library_flag(CLI::App& command, golden::TorchModule& torch, std::vector<std::filesystem::path>& loaded) {
  const auto load = [&loaded, &torch](const std::vector<std::string>& files) {
    for (const std::string& file : files) torch.load_library(loaded.emplace_back(file));
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--torch-library", load, "A library of ops that the source needs, such as torchvision/_C.so")
      ->allow_extra_args(false)
      ->type_name("FILE");
}

void add_verdict_flags(CLI::App& command, golden::Criteria& criteria) {
  command.add_option("--budget", criteria.budget, "The error allowed, as a share of an element's scale")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  const auto add_tolerance = [&](const std::string& flag, double golden::Tolerance::* part, const std::string& help) {
    const auto set = [&criteria, part](double value) {
      criteria.tolerance = criteria.tolerance.value_or(golden::Tolerance());
      (*criteria.tolerance).*part = value;
    };
    command.add_option_function<double>(flag, set, help)->check(CLI::NonNegativeNumber);
  };
  add_tolerance("--atol", &golden::Tolerance::atol, "A fixed absolute tolerance, in place of the automatic verdict");
  add_tolerance("--rtol", &golden::Tolerance::rtol,
                "A fixed relative tolerance; whichever of the two is not given is 0");
  const auto ignore = [&criteria](const golden::Names& names) { criteria.ignored = golden::rules_to_ignore(names); };
  command
      .add_option_function<golden::Names>("--ignore", ignore,
                                          "Make a warning of a failure or error that you know of and accept")
      ->allow_extra_args(false)
      ->type_name("RULE");
}

std::string option_words(const golden::ParityOptions& asked) {
  const RunOptions& options = asked.run;
  const golden::Criteria& criteria = asked.judge.criteria;
  const RunOptions defaults;
  std::string words;
  if (asked.check_ops) words += " --ops";
  if (criteria.strict) words += " --strict";
  for (const golden::Rule rule : criteria.ignored) words += str(" --ignore ", name_of(rule));
  if (!options.plan.function.empty()) words += " --function " + golden::quote_for_shell(options.plan.function);
  if (options.plan.precision != defaults.plan.precision) words += str(" --precision ", name_of(options.plan.precision));
  if (options.plan.kernels != defaults.plan.kernels) words += str(" --kernels ", name_of(options.plan.kernels));
  if (options.session.seed != defaults.session.seed) words += str(" --seed ", options.session.seed);
  if (criteria.budget != golden::policy::kDefaultBudget) words += " --budget " + golden::precise(criteria.budget);
  if (criteria.tolerance)
    words += str(" --atol ", golden::precise(criteria.tolerance->atol), " --rtol ",
                 golden::precise(criteria.tolerance->rtol));
  return words;
}

void add_shard_flag(CLI::App& command, golden::Shard& shard) {
  const auto set = [&shard](const std::vector<size_t>& numbers) { shard = {numbers[0], numbers[1]}; };
  command
      .add_option_function<std::vector<size_t>>("--shard", set,
                                                "Take only the I-th of N parts, counting from 1 or from 0")
      ->delimiter('/')
      ->expected(2)
      ->allow_extra_args(false)
      ->type_name("I/N");
}

void add_fit_flag(CLI::App& command, Fit& fit) {
  add_choice(command, "--fit", fit, {Fit::kCrop, Fit::kStretch, Fit::kPad},
             "How a picture of another size in --data is fitted");
}

void add_stage_flag(CLI::App& command, std::string& stage) {
  command.add_option("--stage", stage, "One stage of a pipeline, by its number from 0 or its name")->type_name("STAGE");
}

void ModelFlags::add_to(CLI::App& command) {
  command.add_option("MODEL", model, "The Core ML model")->required();
  add_stage_flag(command, stage);
  command
      .add_option("--inputs", archives,
                  "An .npz of inputs; repeat it for further steps on one state (default: drawn from the seed)")
      ->allow_extra_args(false)
      ->type_name("IN.npz");
  command.add_option("--input", single_inputs, "One input, from an .npy, PNG or JPEG file")
      ->allow_extra_args(false)
      ->type_name("NAME=FILE");
}

std::shared_ptr<const Program> ModelFlags::load() const { return load_model(model, {stage}); }

golden::Steps ModelFlags::read_steps(const Function& function) const {
  golden::Steps steps;
  for (const std::filesystem::path& archive : archives) steps.push_back(read_inputs(function, archive));
  for (const std::string& assignment : single_inputs) {
    const size_t equals = assignment.find('=');
    require(equals != std::string::npos, "--input wants NAME=FILE, not '", assignment, "'");
    const NamedDatum input = read_input(function, assignment.substr(0, equals), assignment.substr(equals + 1));
    if (steps.empty()) steps.emplace_back();
    for (Features& step : steps) {
      require(find_feature(step, input.name) == nullptr, "input '", input.name, "' is given twice");
      step.push_back(input);
    }
  }
  return steps;
}

void ModelFlags::protect_from(const std::vector<std::filesystem::path>& outputs,
                              std::vector<std::filesystem::path> other) const {
  other.push_back(model);
  other.insert(other.end(), archives.begin(), archives.end());
  for (const std::string& assignment : single_inputs) other.emplace_back(assignment.substr(assignment.find('=') + 1));
  require_separate(outputs, other);
}

std::vector<std::filesystem::path> SourceFlags::files(size_t steps) const {
  std::vector<std::filesystem::path> all = expected;
  for (size_t step = 1; expected.size() == 1 && step < steps; ++step)
    all.push_back(golden::step_path(expected[0], step));
  all.push_back(torch);
  all.push_back(reference);
  return all;
}

void SourceFlags::add_to(CLI::App& command, golden::TorchModule& module) {
  torch_module = &module;
  CLI::Option* script = command.add_option(
      "--torch", torch,
      "The TorchScript source or, with the Python package, a .pt2 file. Either is code: use only one that you trust");
  script->type_name("SOURCE.pt");
  CLI::Option* other = command.add_option(
      "--reference", reference, "Another Core ML model as the source or, with the Python package, an .onnx file");
  other->type_name("MODEL")->excludes(script);
  command
      .add_option("--expected", expected,
                  "Saved outputs in place of a source; step N is read from OUT.N.npz, or repeat the flag")
      ->allow_extra_args(false)
      ->type_name("OUT.npz")
      ->excludes(script, other);
  add_torch_library_flag(command, module, libraries);
}

std::unique_ptr<golden::SourceModel> SourceFlags::open(size_t steps, const std::string& stage,
                                                       golden::ParityOptions& options) const {
  if (!torch.empty()) {
    options.use(*torch_module);
    return torch_module->load_torchscript(torch);
  }
  if (reference.extension() == ".onnx") return torch_module->load_onnx(reference);
  if (!reference.empty())
    return std::make_unique<golden::PackageSource>(load_model(reference, {stage, /*is_optional=*/true}), options.run);
  if (expected.empty()) return nullptr;
  require(steps > 0, "--expected needs the inputs that it goes with: add --inputs");
  require(expected.size() == 1 || expected.size() == steps, "there are inputs for ", steps, " steps, but ",
          expected.size(), " --expected files");
  golden::Steps outputs;
  for (size_t step = 0; step < steps; ++step) {
    outputs.push_back(read_npz(expected.size() == 1 ? golden::step_path(expected[0], step) : expected[step]));
  }
  return std::make_unique<golden::ExpectedOutputs>(std::move(outputs));
}

void add_verbose_flag(CLI::App& command, golden::Detail& detail) {
  command.add_flag_callback(
      "--verbose", [&detail] { detail = golden::Detail::kVerbose; }, "Cut nothing from the text, and add the evidence");
}

void ReportFlags::add_to(CLI::App& command) {
  command.add_option("--json", json, "Write the report as JSON")->type_name("FILE");
  command.add_option("--junit", junit, "Write the report as JUnit XML")->type_name("FILE");
  command.add_option("--html", html, "Write the report as one self-contained page")->type_name("FILE");
}

void ReportFlags::write_one(const std::filesystem::path& path, const std::function<std::string()>& render) {
  if (!path.empty()) write_file(path, render());
}

}  // namespace milrun::cli
