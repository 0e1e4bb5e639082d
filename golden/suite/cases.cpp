#include "golden/suite/cases.h"

#include <chrono>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "golden/report/rules.h"
#include "golden/suite/public_files.h"
#include "runtime/io/arrays.h"
#include "runtime/io/feature_files.h"
#include "runtime/io/files.h"
#include "runtime/io/model.h"

namespace milrun::golden {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

template <class Read>
Steps read_steps(const fs::path& first, const Read& read) {
  Steps steps;
  while (fs::exists(step_path(first, steps.size()))) steps.push_back(read(step_path(first, steps.size())));
  return steps;
}

Report judge_case(const fs::path& folder, ParityOptions options, TorchModule& torch) {
  const std::shared_ptr<const Program> program = load_model(model_in(folder));
  const Function& function = program->function(options.run.plan.function);
  const Steps inputs =
      read_steps(folder / "inputs.npz", [&](const fs::path& file) { return read_inputs(function, file); });
  std::unique_ptr<SourceModel> source;
  if (fs::exists(folder / "model.pt")) {
    source = torch.load_torchscript(folder / "model.pt");
    options.use(torch);
  } else if (fs::exists(folder / "expected.npz")) {
    require(!inputs.empty(), "expected.npz needs the inputs.npz that it goes with");
    source = std::make_unique<ExpectedOutputs>(read_steps(folder / "expected.npz", read_npz));
  }
  if (options.check_ops) options.use(torch);
  return check_parity(program, source.get(), inputs, options);
}

// A label that is null counts as absent, and a single name as a list of one.
std::vector<std::string> label(const Json& labels, const char* key) {
  if (!labels.contains(key) || labels[key].is_null()) return {};
  return labels[key].is_array() ? labels[key].get<std::vector<std::string>>()
                                : std::vector{labels[key].get<std::string>()};
}

std::optional<bool> agrees(const Json& labels, const char* key, std::string_view found) {
  const std::vector<std::string> accepted = label(labels, key);
  return accepted.empty() ? std::nullopt : std::optional(std::ranges::count(accepted, found) > 0);
}

std::string disagreement(const Json& labels, const Report& report) {
  const std::optional<bool> verdict = agrees(labels, "verdict", name_of(report.verdict));
  require(verdict.has_value(), "case.json has no verdict");
  if (!*verdict) return str("the verdict is ", name_of(report.verdict), ", not ", join(label(labels, "verdict")));
  if (agrees(labels, "kind", name_of(report.kind)) == false) {
    return str("the kind is ", name_of(report.kind), ", not ", join(label(labels, "kind")));
  }
  for (const std::string& word : label(labels, "message_names")) {
    if (sentence(report.summary).find(word) == std::string::npos) return str("the message does not name '", word, "'");
  }
  return {};
}

void run_labelled_case(const fs::path& folder, ParityOptions options, TorchModule& torch, CaseResult& result) {
  const Json labels = Json::parse(read_file(folder / "case.json"));
  const auto number = [&](const char* key) { return labels.contains(key) && !labels[key].is_null(); };
  if (number("atol") || number("rtol")) {
    options.judge.criteria.tolerance = {number("atol") ? labels["atol"].get<double>() : 0,
                                        number("rtol") ? labels["rtol"].get<double>() : 0};
  }
  std::ranges::copy(rules_to_ignore(label(labels, "ignore")), std::back_inserter(options.judge.criteria.ignored));
  Report report = report_or_error([&] { return judge_case(folder, options, torch); });
  report.model = result.name;

  result.verdict = name_of(report.verdict);
  result.kind = name_of(report.kind);
  result.culprit = report.diagnosis.culprit;
  result.module = report.diagnosis.module;
  result.text = to_text(report);
  result.warnings = warning_lines(report);
  result.culprit_right = agrees(labels, "culprit", report.diagnosis.culprit);
  result.module_right = agrees(labels, "module", report.diagnosis.module);
  result.problem = disagreement(labels, report);
}

// A file as someone published it, which either runs or is refused.
void run_public_case(const fs::path& folder, const ParityOptions& options, CaseResult& result) {
  const std::vector<std::string> expect = label(Json::parse(read_file(folder / "source.json")), "expect");
  const bool should_run = join(expect) == "runs";
  require(should_run || join(expect) == "refused", "'expect' in source.json must be 'runs' or 'refused'");
  model_in(folder);  // A model that is not there has not been refused.
  const auto refuse = [&](const std::exception& error) {
    result.verdict = name_of(decide({Rule::kRefused}).verdict);
    result.text = str(error.what(), '\n');
    if (should_run) result.problem = "it is refused, but should run";
  };
  try {
    const std::string difference = run_public_file(folder, options.run);
    SampleResult run{.provenance = Provenance::kInputs, .depth = Depth::kFull, .compared = 1};
    if (!difference.empty()) run.findings = {{Rule::kWrongFunction}};
    result.verdict = name_of(decide({&run, 1}, {}).verdict);
    result.problem = should_run ? difference : "it runs, but should be refused";
  } catch (const Error& error) {
    refuse(error);
  } catch (const LimitReached& limit) {
    refuse(limit);
  }
}

bool is_case(const fs::path& folder) { return fs::exists(folder / "case.json") || fs::exists(folder / "source.json"); }

void collect_cases(const fs::path& folder, std::vector<fs::path>& cases) {
  if (is_case(folder)) return cases.push_back(folder);
  std::vector<fs::path> children;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    // A link is followed only to a case, so that a cycle of links ends.
    if (entry.is_directory() && (!entry.is_symlink() || is_case(entry))) children.push_back(entry);
  }
  std::ranges::sort(children);
  for (const fs::path& child : children) collect_cases(child, cases);
}

}  // namespace

std::vector<fs::path> find_cases(const std::vector<fs::path>& roots) {
  std::vector<fs::path> cases;
  for (const fs::path& root : roots) {
    require(fs::is_directory(root), root.string(), " is not a folder");
    const size_t before = cases.size();
    collect_cases(root, cases);
    require(cases.size() > before, "there is no folder with a case.json in ", root.string());
  }
  return cases;
}

CaseResult run_case(const fs::path& folder, const ParityOptions& options, TorchModule& torch) {
  const auto start = std::chrono::steady_clock::now();
  CaseResult result{.name = folder.string()};
  try {
    if (fs::exists(folder / "case.json")) {
      run_labelled_case(folder, options, torch, result);
    } else {
      run_public_case(folder, options, result);
    }
  } catch (const Json::exception& error) {
    result.problem = str("its labels cannot be read: ", error.what());
  } catch (const std::exception& error) {
    result.problem = error.what();
  }
  result.passed = result.problem.empty();
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

void write_case(const fs::path& folder, const Program& program, const Steps& inputs, const Steps& expected,
                const Report& report) {
  const std::optional<Tolerance>& tolerance = report.criteria.tolerance;
  Json labels{{"verdict", name_of(report.verdict)}, {"what", sentence(report.summary)}};
  if (report.kind != Kind::kNone) labels["kind"] = name_of(report.kind);
  if (report.diagnosis.source_op) labels["source_op"] = report.diagnosis.source_op->name;
  if (!report.diagnosis.module.empty()) labels["source_module"] = report.diagnosis.module;
  for (const Rule rule : report.criteria.ignored) labels["ignore"].push_back(name_of(rule));
  if (tolerance) labels.update({{"atol", tolerance->atol}, {"rtol", tolerance->rtol}});
  write_folder(folder, [&](const fs::path& fresh) {
    save_package(program, fresh / "model.mlpackage");
    for (size_t step = 0; step < inputs.size(); ++step) {
      write_npz(step_path(fresh / "inputs.npz", step), inputs[step]);
      write_npz(step_path(fresh / "expected.npz", step), expected[step]);
    }
    write_file(fresh / "case.json", labels.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
  });
}

}  // namespace milrun::golden
