#include "golden/coremltools_names.h"

#include <cctype>

#include "runtime/ops/op_def.h"

namespace milrun::golden {
namespace {

// The name that an op had when the selector saw it, but for punctuation: before the fp16 and int16 passes added their
// suffixes, and before a name that starts with a digit got its prefix.
std::string name_before_passes(std::string name) {
  for (const std::string_view suffix : {"_cast_uint16", "_cast_int16", "_cast_fp16"}) {
    if (name.ends_with(suffix)) return name_before_passes(name.substr(0, name.size() - suffix.size()));
  }
  for (const std::string_view prefix : {"op_", "var_"}) {
    if (name.starts_with(prefix) && std::isdigit(static_cast<unsigned char>(name[prefix.size()])) != 0)
      return name.substr(prefix.size());
  }
  return name;
}

}  // namespace

bool is_named_after(const std::string& mil_name, const std::string& source_name) {
  return mil_name == source_name || mil_name == source_name + "_cast_fp16";
}

std::string module_of_weight(const std::string& name) {
  if (const size_t dot = name.rfind('.'); dot != std::string::npos) return name.substr(0, dot);
  const size_t end = name.rfind("_weight");
  return end == std::string::npos ? "" : name.substr(0, end);
}

std::string module_of_op(const Function& function, const Operation& op) {
  for (const Argument& argument : op.arguments) {
    const bool is_weight = argument.name == "weight" || argument.name == "gamma";
    if (is_weight) return module_of_weight(function[argument.value].name);
  }
  return {};
}

bool is_inserted_cast(const Function& function, const Operation& op) {
  if (op.def->role != Role::kCast) return false;
  const Value& result = function[op.results[0]];
  return is_float(result.type.dtype) || result.name.ends_with("int16");
}

bool is_rewritten_after_selector(const Operation& op) {
  return op.def->role == Role::kWriteState || op.type == "identity";
}

std::vector<const Operation*> preprocessing_ops(const Function& function, const std::string& image) {
  std::vector<const Operation*> ops;
  for (const Operation& op : function.body.operations) {
    const bool scales = op.def->role == Role::kScaling && function.label(op).starts_with(image + "__scaled__");
    const bool shifts =
        (op.def->role == Role::kSum || op.type == "batch_norm") && function.label(op).starts_with(image + "__biased__");
    if (scales || shifts) ops.push_back(&op);
  }
  return ops;
}

Facts selector_facts(const Function& function, const std::vector<const Operation*>& ops) {
  Names names;
  bool spares_transposes = false;
  for (const Operation* op : ops) {
    // A later pass renames every transpose. Its result keeps the old name, unless that pass made or merged it.
    const bool is_renamed = op->def->role == Role::kTranspose && !op->name.ends_with("_cast_fp16");
    if (is_renamed && !function.label(*op).ends_with("_cast_fp16")) {
      spares_transposes = true;
    } else {
      names.push_back(name_before_passes(is_renamed || op->name.empty() ? function.label(*op) : op->name));
    }
  }
  return {{"selector_names", names}, {"spares_transposes", spares_transposes}};
}

}  // namespace milrun::golden
