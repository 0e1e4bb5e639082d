#include "golden/lint/device_rules.h"

#include "golden/coremltools_names.h"
#include "runtime/io/mil_text.h"

namespace milrun::golden {
namespace {

void apply_rule(const DeviceRule& rule, const Inspected& model, std::vector<Finding>& findings) {
  const Function& function = model.function;
  const auto add = [&](const std::string& what, const Facts& facts, const std::string& op = {}) {
    Finding& finding = findings.emplace_back(Finding{rule.rule, {{"what", what}}, op}.with(facts));
    if (model.program.functions.size() > 1) finding.set({"function", function.name});
  };
  if (rule.of_function != nullptr) {
    if (const std::string what = rule.of_function(model); !what.empty()) add(what, {});
  } else if (rule.of_feature != nullptr) {
    using enum DeviceRule::Side;
    const auto& [inputs, outputs, states] = function.interface;
    for (const auto& [features, side, noun] :
         {std::tuple(&inputs, kInput, "input"), {&outputs, kOutput, "output"}, {&states, kState, "state"}}) {
      for (const Feature& feature : *features) {
        const std::string what = rule.of_feature(model, feature, side);
        if (!what.empty()) add(str(noun, " '", feature.name, "' ", what), {{"feature", feature.name}});
      }
    }
  } else {
    for_each_operation(function.body, [&](const Operation& op) {
      std::string what;
      model.outline.ask(op, [&](const Call& c) { what = rule.of_op(model, c); });
      if (what.empty()) return;
      add(str("this ", op.type, " ", what), {{"type", op.type}, {"module", module_of_op(function, op)}},
          function.label(op));
    });
  }
}

}  // namespace

bool Inspected::is_older_than(Opset opset) const {
  const int stated = program.specification_version;
  return (stated > 0 ? stated : specification_version(function.opset)) < specification_version(opset);
}

const std::vector<DeviceRule>& device_rules() {
  static const std::vector<DeviceRule> kRules = [] {
    std::vector<DeviceRule> all;
    for (const auto& rules : {interface_rules(), op_rules()}) all.insert(all.end(), rules.begin(), rules.end());
    std::ranges::stable_partition(all, &DeviceRule::refuses);
    return all;
  }();
  return kRules;
}

const DeviceRule* device_rule(Rule rule) {
  const auto found = std::ranges::find(device_rules(), rule, &DeviceRule::rule);
  return found == device_rules().end() ? nullptr : &*found;
}

bool is_refused(const Finding& finding) {
  const DeviceRule* rule = device_rule(finding.rule);
  return rule != nullptr && rule->refuses();
}

std::vector<Finding> device_findings(const Program& program) {
  std::vector<Finding> findings;
  for (const Function& function : program.functions) {
    const Inspected model{program, function};
    for (const DeviceRule& rule : device_rules()) apply_rule(rule, model, findings);
  }
  std::ranges::stable_partition(findings, is_refused);
  return findings;
}

Program example_program(Opset opset, std::string_view function) {
  return *parse_program(str("program(1.3) { func main<ios", static_cast<int>(opset), ">", function, "; }"));
}

}  // namespace milrun::golden
