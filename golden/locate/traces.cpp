#include "golden/locate/traces.h"

namespace milrun::golden {
namespace {

Judgement up_to_first_failure(Judgement judgement) {
  const auto wrong = std::ranges::find(judgement.outputs, false, &OutputReport::ok);
  if (wrong == judgement.outputs.end()) return judgement;
  const int steps = wrong->step + 1;
  for (Steps* series : {&judgement.inputs, &judgement.source_inputs, &judgement.declared}) series->resize(steps);
  std::erase_if(judgement.targets, [&](const Target& target) { return target.step >= steps; });
  judgement.outputs.resize(judgement.targets.size());
  return judgement;
}

std::optional<SourceTrace> trace_source(const ProgramTrace& program) {
  if (program.experiment().source() == nullptr) return std::nullopt;
  return SourceTrace(program, /*by_shape=*/program.judgement().kind == Kind::kShape);
}

}  // namespace

Traces::Traces(const Judgement& whole)
    : judgement(up_to_first_failure(whole)), program(judgement), damage(program), source(trace_source(program)) {
  int count = 0;
  for (int node = 0; node < program.size(); ++node) {
    const bool is_listed = program[node].op != nullptr && program[node].step == std::ssize(judgement.inputs) - 1;
    rows_.push_back(is_listed ? count++ : -1);
  }
}

std::vector<OpReport> Traces::list_ops() const {
  std::vector<OpReport> ops;
  for (int node = 0; node < program.size(); ++node) {
    if (rows_[node] < 0) continue;
    const ProgramTrace::Node& traced = program[node];
    OpReport& row = ops.emplace_back(OpReport{program.name(node), traced.op->type, program.function()[traced.id].type});
    for (const int argument : traced.arguments) {
      if (rows_[argument] >= 0) row.arguments.push_back(rows_[argument]);
    }
    if (!traced.exact.defined) continue;
    row.result.shape = traced.exact.shape;
    row.peak = traced.exact.peak;
    row.error = damage.error(node);
    if (!program.is_rough())
      row.noise = times_over(largest_finite_magnitude(traced.noise), largest_finite_magnitude(traced.exact.sums));
    if (!source) continue;
    if (const SourceOp* op = source->op_behind(node)) row.module = op->module;
    if (source->twin_of(node) >= 0)
      row.source_error = relative_gap(traced.exact, (*source)[source->twin_of(node)].sketch);
  }
  for (const Target& target : judgement.targets) {
    const int node = program.node_of(target);
    if (source && node >= 0 && rows_[node] >= 0 && program[node].exact.defined)
      ops[rows_[node]].source_error = relative_gap(program[node].exact, Sketch(target.expected));
  }
  return ops;
}

}  // namespace milrun::golden
