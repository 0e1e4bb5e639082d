#include <unistd.h>

#include <iostream>
#include <map>

#include "base/error.h"
#include "cli/command.h"
#include "golden/report/quoting.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/files.h"
#include "runtime/io/mil_text.h"
#include "runtime/io/model.h"
#include "runtime/io/pte.h"
#include "runtime/session/inputs.h"

namespace milrun::cli {
namespace {

struct InspectFlags {
  std::filesystem::path model;
  std::string stage;
  std::filesystem::path output;
  RunOptions options;
};

std::string describe_kind(const Feature& feature) {
  return feature.kind == Feature::Kind::kImage ? str(", ", name_of(feature.color_space), " image") : "";
}

void list_inputs(std::ostream& out, std::string_view title, const Function& function,
                 const std::vector<Feature>& features) {
  if (!features.empty()) out << title << ":\n";
  for (const Feature& feature : features) {
    const Type& type = input_value(function, feature.name).type;
    out << "  " << feature.name << ": " << type.dtype << allowed_shapes(feature, type) << describe_kind(feature);
    if (feature.is_flexible() && feature.shape) out << ", by default " << *feature.shape;
    if (feature.default_value) out << ", optional (filled with " << *feature.default_value << ")";
    out << '\n';
  }
}

void list_outputs(std::ostream& out, const Function& function) {
  const bool is_flexible = std::ranges::any_of(function.interface.inputs, &Feature::is_flexible);
  out << "outputs:\n";
  for (size_t i = 0; i < function.body.outputs.size(); ++i) {
    const Feature& feature = function.interface.outputs[i];
    const Type& type = function[function.body.outputs[i]].type;
    out << "  " << feature.name << ": " << type << describe_kind(feature);
    if (type.is_tensor() && !type.has_static_shape()) {
      out << "  <- the package leaves this shape unknown" << (is_flexible ? "" : ": it depends on the input's values");
    }
    out << '\n';
  }
}

void count_ops(std::ostream& out, const Function& function) {
  std::map<std::string, int> by_type;
  for_each_operation(function.body, [&](const Operation& op) { ++by_type[op.type]; });
  std::vector<std::pair<std::string, int>> counts(by_type.begin(), by_type.end());
  std::ranges::stable_sort(counts, std::greater(), &std::pair<std::string, int>::second);
  size_t constant_bytes = 0;
  for (const Value& value : function.values)
    constant_bytes += value.constant.defined() ? value.constant.size_bytes() : 0;
  out << "ops: " << function.operation_count << ", with " << constant_bytes << " bytes of constants\n";
  for (const auto& [type, count] : counts) out << "  " << type << ": " << count << '\n';
}

// So that all of the output is a MIL text.
std::string as_comment(const std::string& summary) {
  std::istringstream lines(golden::printable(summary));
  std::string comment;
  for (std::string line; std::getline(lines, line);) comment += line.empty() ? "\n" : "// " + line + '\n';
  return comment;
}

// Nobody reads weights on a terminal, and a large model's would flood a pipe.
bool is_too_long_to_show(const Program& program) {
  constexpr int64_t kMostElements = 4'000'000;
  int64_t elements = 0;
  for (const Function& function : program.functions) {
    for (const Value& value : function.values) elements += value.constant.defined() ? value.constant.count() : 0;
  }
  return isatty(STDOUT_FILENO) != 0 || elements > kMostElements;
}

// Where ExecuTorch does some of the work, each part becomes a function.
std::shared_ptr<const Program> load_and_outline(const InspectFlags& flags, std::ostream& out) {
  const Bytes file = std::filesystem::is_regular_file(flags.model) ? map_file(flags.model) : Bytes();
  if (kind_of(file.view) != FileKind::kPte) return load_model(flags.model, {flags.stage});
  const PteOutline outline = within(flags.model.native(), [&] { return outline_of_pte(file); });
  out << outline.text << "\n\n";
  if (!outline.has_other_work || !flags.stage.empty()) return load_model(flags.model, {flags.stage});
  Program parts{.default_function = "part_0"};
  for (int part = 0; part < outline.parts; ++part)
    parts.functions.emplace_back(load_model(flags.model, {str(part)})->function()).name = str("part_", part);
  return std::make_shared<const Program>(std::move(parts));
}

int inspect(const InspectFlags& flags) {
  require_separate({flags.output}, {flags.model});
  std::ostringstream out;
  const std::shared_ptr<const Program> program = load_and_outline(flags, out);
  const std::string& chosen = flags.options.plan.function;
  for (const Function& function : program->functions) {
    if (!chosen.empty() && &function != &program->function(chosen)) continue;
    const bool is_default = program->functions.size() > 1 && function.name == program->default_function;
    out << "function " << function.name << " (" << function.opset << (is_default ? ", the default" : "") << ")\n";
    list_inputs(out, "inputs", function, function.interface.inputs);
    list_inputs(out, "states", function, function.interface.states);
    list_outputs(out, function);
    count_ops(out, function);
    out << '\n';
  }
  if (!flags.output.empty()) {
    write_file(flags.output, as_comment(out.str()) + print_program(*program));
    return 0;
  }
  std::cout << as_comment(out.str()) << print_program(*program, {is_too_long_to_show(*program) ? 16 : INT64_MAX})
            << std::flush;
  require(std::cout.good(), "cannot write all of the program to the standard output");
  return 0;
}

}  // namespace

Action add_inspect(CLI::App& command, golden::TorchModule& /*torch*/) {
  const auto flags = std::make_shared<InspectFlags>();
  command.add_option("MODEL", flags->model, "The Core ML model")->required();
  add_stage_flag(command, flags->stage);
  command.add_option("--output", flags->output, "Write it all to a file, with every constant in full, to edit and run")
      ->type_name("FILE.mil");
  add_shared_flags(command, flags->options);
  return [flags] { return inspect(*flags); };
}

}  // namespace milrun::cli
