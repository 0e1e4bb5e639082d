#include "golden/lint/model_check.h"

#include "golden/lint/device_rules.h"
#include "golden/lint/edges.h"

namespace milrun::golden {

int64_t ModelCheck::refusals() const { return std::ranges::count_if(findings, is_refused); }

ModelCheck check_model(const Program& program, std::string_view function) {
  const Function& chosen = program.function(function);
  ModelCheck check{.function = chosen.name,
                   .findings = device_findings(program),
                   .needs = oldest_systems(program),
                   .ops = place_ops(chosen),
                   .has_flexible_shapes = std::ranges::any_of(chosen.interface.inputs, &Feature::is_flexible)};
  add_warnings(check.findings, edge_warnings(chosen));
  add_warnings(check.findings, foreseen_output_warnings(chosen));
  return check;
}

}  // namespace milrun::golden
