#include "golden/lint/device_rules.h"

#include "golden/coremltools_names.h"
#include "runtime/io/mil_text.h"

namespace milrun::golden {
namespace {

void apply_rule(const DeviceRule& rule, const Inspected& model, std::vector<Finding>& findings) {
  const Function& function = model.function;
  const std::optional<Declaration>& declared = model.program.declaration;
  const auto add = [&](const std::string& what, const Facts& facts, const std::string& op = {}) {
    if (what.empty()) return;
    Finding& finding = findings.emplace_back(Finding{rule.rule, {{"what", what}}, op}.with(facts));
    if (model.program.functions.size() > 1) finding.set({"function", function.name});
  };
  if (rule.of_function != nullptr) {
    add(rule.of_function(model), {});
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
  } else if (rule.of_file != nullptr) {
    if (declared && &function == &model.program.function()) add(rule.of_file(model.program, *declared), {});
  } else if (rule.of_suppression != nullptr) {
    if (model.program.is_suppression()) add(rule.of_suppression(model.program, *declared->suppression), {});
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

// Each op is blamed once, at the first shapes that it cannot take.
void add_listed_shapes(const Program& program, const Function& function, std::vector<Finding>& findings) {
  size_t count = 0;
  for (const Feature& input : function.interface.inputs) count = std::max(count, input.enumerated_shapes.size());
  for (size_t listed = 0; listed < count; ++listed) {
    const Inspected model{program, function, listed};
    std::vector<Finding> found;
    for (const DeviceRule& rule : device_rules()) {
      if (rule.reach == DeviceRule::Reach::kListedShapes) apply_rule(rule, model, found);
    }
    std::ranges::copy_if(found, std::back_inserter(findings),
                         [&](const Finding& each) { return std::ranges::count(findings, each.op, &Finding::op) == 0; });
  }
}

// A stage's ops are seen in the joined function, where their shapes are known and their names are those of reports.
void add_findings(const Program& program, const std::string& stage, std::vector<Finding>& findings) {
  const bool is_ml_program = program.stages.empty() && !program.is_suppression();
  for (const Function& function : program.functions) {
    const Inspected model{program, function};
    std::vector<Finding> found;
    for (const DeviceRule& rule : device_rules()) {
      const bool is_about_interface = rule.of_function != nullptr || rule.of_feature != nullptr;
      if (is_about_interface && !is_ml_program && rule.reach != DeviceRule::Reach::kAnyModel) continue;
      if (rule.of_op == nullptr || stage.empty()) apply_rule(rule, model, found);
    }
    if (stage.empty()) add_listed_shapes(program, function, found);
    for (const Finding& each : found) findings.push_back(stage.empty() ? each : each.with({{"stage", stage}}));
  }
  for (size_t i = 0; i < program.stages.size(); ++i)
    add_findings(program.stages[i], str(stage, stage.empty() ? "" : "/", i), findings);
}

}  // namespace

bool Inspected::is_older_than(Opset opset) const {
  const int stated = program.specification_version;
  return (stated > 0 ? stated : specification_version(function.opset)) < specification_version(opset);
}

const std::vector<DeviceRule>& device_rules() {
  static const std::vector<DeviceRule> kRules = [] {
    std::vector<DeviceRule> all;
    for (const auto& rules : {interface_rules(), op_rules(), pipeline_rules()})
      all.insert(all.end(), rules.begin(), rules.end());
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
  add_findings(program, "", findings);
  std::ranges::stable_partition(findings, is_refused);
  return findings;
}

Program example_program(Opset opset, std::string_view function) {
  return *parse_program(str("program(1.3) { func main<ios", static_cast<int>(opset), ">", function, "; }"));
}

}  // namespace milrun::golden
