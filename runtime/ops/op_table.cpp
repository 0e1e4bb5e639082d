#include "runtime/ops/op_table.h"

#include "base/error.h"
#include "runtime/ops/registry.h"

namespace milrun {
namespace {

constexpr std::string_view kIntroduction = R"(# Ops

This page is generated from the op declarations: `build/milrun ops > docs/ops.md`.

| Column | Meaning |
|---|---|
| iOS | The opsets that define the op anew. A program gets the latest definition that is not after its own opset |
| Arguments | Each with its dtypes. `name?` is optional, `name = value` has a default, and `name...` takes several values |
| Tuned | It has a vectorized kernel, at least for its common arguments. Every op has a plain one |
| Warns | Some values meet behaviour that MIL leaves open or that devices differ on. A report then names the op |

The notes under a table say what milrun does where MIL is silent, or where a device contradicts it. What they say of
devices comes from public reports and from coremltools' tests; everything else is milrun's choice, and not known of
Core ML. Throughout, int32 arithmetic wraps, and NaN propagates.
)";

std::string default_text(const Tensor& value) {
  if (value.dtype() == kString) return str('"', value.strings()[0], '"');
  if (value.dtype() == kBool) return value.at(0) != 0 ? "true" : "false";
  return str(value.at(0));
}

std::string dtype_text(const Parameter::DTypeRule& rule) {
  return rule.like.empty() ? join(rule.dtypes.members(), " ") : str("as ", rule.like);
}

// Such as: `epsilon = 1e-05` as x; from 17 fp16 fp32
std::string parameter_text(const OpDef& def, const Parameter& parameter) {
  std::string text = str('`', parameter.name, parameter.is_variadic ? "..." : "");
  if (parameter.default_value.defined()) {
    text += " = " + default_text(parameter.default_value);
  } else if (parameter.is_optional) {
    text += '?';
  }
  text += '`';
  const Opset first = std::max(def.versions.front(), parameter.first_opset);
  if (first > def.versions.front()) text += str(" (from ", static_cast<int>(first), ")");
  if (parameter.removed_in) text += str(" (before ", static_cast<int>(*parameter.removed_in), ")");
  std::string dtypes = dtype_text(parameter.rule(first));
  text += ' ' + dtypes;
  for (const Opset opset : kOpsets) {
    if (opset <= first || !parameter.exists_in(opset) || dtype_text(parameter.rule(opset)) == dtypes) continue;
    dtypes = dtype_text(parameter.rule(opset));
    text += str("; from ", static_cast<int>(opset), " ", dtypes);
  }
  return text;
}

void write_row(std::ostream& out, const OpDef& def) {
  std::vector<int> versions;
  for (const Opset opset : def.versions) versions.push_back(static_cast<int>(opset));
  std::vector<std::string> parameters;
  for (const Parameter& parameter : def.parameters) parameters.push_back(parameter_text(def, parameter));
  out << "| `" << def.name << "` | " << join(versions) << " | " << join(parameters, "<br>") << " | "
      << (def.tuned ? "yes " : "") << "| " << (def.open_behaviour ? "yes " : "") << "|\n";
}

void write_section(std::ostream& out, std::string_view title, std::vector<const OpDef*> ops,
                   std::string_view preface = "") {
  std::ranges::sort(ops, {}, &OpDef::name);
  out << "\n## " << title << "\n\n" << preface << "| Op | iOS | Arguments | Tuned | Warns |\n|---|---|---|---|---|\n";
  for (const OpDef* def : ops) write_row(out, *def);

  // Ops that share a reading share its line.
  std::erase_if(ops, [](const OpDef* def) { return def->reading.empty(); });
  if (!ops.empty()) out << '\n';
  while (!ops.empty()) {
    const std::string_view reading = ops.front()->reading;
    std::vector<std::string_view> names;
    for (const OpDef* def : ops) {
      if (def->reading == reading) names.push_back(def->name);
    }
    out << "- `" << join(names, "`, `") << "`: " << reading << '\n';
    std::erase_if(ops, [&](const OpDef* def) { return def->reading == reading; });
  }
}

}  // namespace

std::string op_table() {
  std::ostringstream out;
  out << kIntroduction;
  std::vector<const OpDef*> extensions;
  for (const OpFamily& family : op_families()) {
    std::vector<const OpDef*> ops;
    for (const OpDef& def : family.ops) (def.is_extension ? extensions : ops).push_back(&def);
    write_section(out, family.title, std::move(ops));
  }
  write_section(out, "Extensions", std::move(extensions), "These are milrun's own. Core ML cannot run them.\n\n");
  return std::move(out).str();
}

}  // namespace milrun
