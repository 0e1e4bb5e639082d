#include "golden/locate/culprit.h"

#include <cmath>
#include <ranges>

#include "golden/coremltools_names.h"
#include "golden/locate/correction.h"
#include "golden/locate/divergence.h"
#include "golden/locate/shape_hints.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {
namespace {

// The module is the first op's or, where that has a parent which computes nothing but these ops, that parent.
void blame_source(const SourceTrace& source, const std::vector<const SourceOp*>& ops, Diagnosis& diagnosis) {
  if (ops[0] == nullptr) return;
  diagnosis.source_op = *ops[0];
  std::string& module = diagnosis.module = ops[0]->module;
  for (size_t dot = 0; (dot = module.rfind('.')) != std::string::npos; module.resize(dot)) {
    const std::string prefix = module.substr(0, dot + 1);
    for (int node = 0; node < source.size(); ++node) {
      const std::optional<SourceOp>& op = source[node].op;
      if (op && (op->module + '.').starts_with(prefix) && !op->only_rearranges() && std::ranges::count(ops, &*op) == 0)
        return;
    }
  }
}

class CulpritSearch {
 public:
  CulpritSearch(const Traces& traces, Diagnosis& diagnosis)
      : traces_(traces),
        judgement_(traces.judgement),
        trace_(traces.program),
        source_(traces.source),
        diagnosis_(diagnosis) {}

  void run() { judgement_.kind == Kind::kShape ? explain_shapes() : explain_divergence(); }

 private:
  // False if there is none to give.
  bool hint(const std::optional<Finding>& finding) {
    if (finding) diagnosis_.hints.push_back(*finding);
    return finding.has_value();
  }

  void blame(int node) {
    diagnosis_.culprit = trace_.name(node);
    diagnosis_.culprit_type = trace_[node].op->type;
  }

  OpReport* row(int node) const { return traces_.row_of(node) < 0 ? nullptr : &diagnosis_.ops[traces_.row_of(node)]; }

  void explain_shapes() {
    std::vector<Shape> shapes;
    std::vector<Shape> expected_shapes;
    for (const OutputReport& output : judgement_.outputs) {
      if (output.step != judgement_.outputs.front().step) continue;
      shapes.push_back(output.shape);
      expected_shapes.push_back(output.expected_shape);
    }
    bool is_explained = hint(compare_split_rules(shapes, expected_shapes)) || hint(compare_inner_splits());
    for (size_t t = 0; t < judgement_.outputs.size() && !is_explained; ++t) {
      const Target& target = judgement_.targets[t];
      if (!same_shape(judgement_.outputs[t].shape, target.expected.shape()))
        is_explained = hint(align(target.in(judgement_.declared), target.expected));
    }
    if (source_) explain_divergence();
    blame_fragile_range();
  }

  // A `range_1d` that warns of its length, and feeds a wrong output through values that the source does not have.
  void blame_fragile_range() {
    const auto has_no_twin = [&](int node) { return !source_ || source_->twin_of(node) < 0; };
    for (const int reader : reach_back(trace_, wrong_outputs(trace_), has_no_twin)) {
      std::vector<int> nodes = trace_[reader].arguments;
      nodes.push_back(reader);
      for (const int node : nodes) {
        if (trace_[node].op == nullptr || trace_[node].op->def->role != Role::kRange) continue;
        if (std::ranges::count(judgement_.findings, trace_.name(node), &Finding::op) == 0) continue;
        // What was said of another op no longer holds.
        std::erase_if(diagnosis_.hints, [](const Finding& each) { return each.rule == Rule::kNeedlessOp; });
        blame(node);
        hint(Finding{.rule = Rule::kFragileRange, .op = trace_.name(node)});
        return;
      }
    }
  }

  // Each `split` against each run of results that one of the source's splitting ops gave.
  std::optional<Finding> compare_inner_splits() const {
    std::map<std::pair<int, int>, std::vector<Shape>> ours;
    for (int node = 0; node < trace_.size(); ++node) {
      const Operation* op = trace_[node].op;
      if (op != nullptr && op->def->role == Role::kSplit)
        ours[{trace_[node].step, op->index}].push_back(trace_[node].exact.shape);
    }
    std::map<std::vector<int>, std::vector<Shape>> theirs;
    for (int node = 0; source_ && node < source_->size(); ++node) {
      const SourceTrace::Node& piece = (*source_)[node];
      const bool splits =
          piece.op && (piece.op->kind().find("split") != std::string::npos || piece.op->kind().ends_with("chunk"));
      if (splits) theirs[piece.arguments].push_back(piece.sketch.shape);
    }
    for (const auto& [op, pieces] : ours) {
      for (const auto& [arguments, expected_pieces] : theirs) {
        if (auto found = compare_split_rules(pieces, expected_pieces)) return found;
      }
    }
    return {};
  }

  void explain_divergence() {
    const std::optional<Divergence> divergence = find_divergence(trace_, *source_);
    if (!divergence) {
      const auto is_input = [&](int node) { return trace_[node].op == nullptr; };
      if (std::ranges::any_of(wrong_outputs(trace_), is_input)) hint(Finding{Rule::kOutputIsInput});
      return;
    }
    const std::vector<int>& nodes = divergence->program_nodes;
    const std::optional<Correction> correction = find_correction(trace_, *source_, *divergence);
    if (correction) hint(correction->finding);
    if (source_->has_inside()) {
      name_source_ops(correction && correction->source_node ? std::vector{*correction->source_node}
                                                            : divergence->source_nodes);
      for (const int node : nodes) {
        diagnosis_.mil_ops.push_back(trace_.name(node));
        if (row(node) != nullptr && diagnosis_.source_op) row(node)->module = diagnosis_.source_op->module;
      }
    }
    if (divergence->expected.defined() && row(nodes.back()) != nullptr && trace_[nodes.back()].exact.defined)
      row(nodes.back())->source_error = relative_gap(trace_[nodes.back()].exact, Sketch(divergence->expected));
    if (divergence->is_dropped) {
      blame(nodes.back());
      hint(Finding{.rule = Rule::kDroppedOp, .op = diagnosis_.culprit});
      return;
    }
    const std::optional<int> culprit = correction ? correction->node : likeliest(*divergence);
    if (culprit) blame(*culprit);
    if (judgement_.kind != Kind::kLogic) return;
    hint(compare_inner_splits());
    if (culprit && makes_non_finite(*culprit)) hint(find_infinite_constant(*trace_[*culprit].op));
  }

  void name_source_ops(const std::vector<int>& nodes) {
    std::vector<const SourceOp*> ops;
    for (const int node : nodes) {
      if (const std::optional<SourceOp>& op = (*source_)[node].op) ops.push_back(&*op);
    }
    if (ops.empty()) return;
    const SourceOp* last = ops.back();
    std::erase_if(ops, [](const SourceOp* op) { return op->only_rearranges(); });
    if (ops.empty()) ops.push_back(last);
    blame_source(*source_, ops, diagnosis_);
    Names others;
    Names modules;
    for (const SourceOp* op : ops | std::views::drop(1)) {
      others.push_back(op->name);
      modules.push_back(op->module == ops[0]->module ? "" : op->module);
    }
    if (!others.empty()) hint(Finding{Rule::kFusedSourceOps, {{"source_ops", others}, {"other_modules", modules}}});
  }

  // Among the ops that stand for one of the source's, when no correction points at one.
  std::optional<int> likeliest(const Divergence& divergence) {
    const std::vector<int>& nodes = divergence.program_nodes;
    const int end = nodes.back();
    if (judgement_.kind == Kind::kLogic && divergence.expected.defined() &&
        trace_[end].exact.non_finite > Sketch(divergence.expected).non_finite) {
      for (const int node : nodes) {
        if (!makes_non_finite(node)) continue;
        hint(Finding{.rule = Rule::kNewNonFinite, .op = trace_.name(node)});
        return node;
      }
    }
    const auto computing = std::ranges::count_if(nodes, [&](int node) { return trace_.computes(node); });
    if (!source_->has_inside() && computing > 1 && judgement_.kind != Kind::kShape) return std::nullopt;

    // Back to the op that gave the wrong shape or, for wrong values, to the last one that computes.
    int node = end;
    while (true) {
      const auto hands_on = [&](int argument) {
        if (!std::ranges::binary_search(nodes, argument)) return false;
        return judgement_.kind == Kind::kShape
                   ? trace_[argument].exact.shape == trace_[node].exact.shape
                   : !trace_.computes(node) || trace_[node].op->def->role == Role::kTranspose;
      };
      const auto earlier = std::ranges::find_if(trace_[node].arguments, hands_on);
      if (earlier == trace_[node].arguments.end()) return node;
      node = *earlier;
    }
  }

  // As in attention masks, which are scaled by the lowest fp32 number.
  std::optional<Finding> find_infinite_constant(const Operation& op) const {
    for (const Argument& argument : op.arguments) {
      if (!is_infinite_fp16(trace_.function()[argument.value])) continue;
      return Finding{Rule::kInfiniteConstant, {{"argument", argument.name}}, trace_.function().label(op)}.with(
          selector_facts(trace_.function(), {&op}));
    }
    return {};
  }

  bool makes_non_finite(int node) const {
    const auto nan_count = [&](int n) {
      return std::ranges::count_if(trace_[n].exact.sums, [](double x) { return std::isnan(x); });
    };
    const std::vector<int>& arguments = trace_[node].arguments;
    const bool first_nan =
        nan_count(node) > 0 && std::ranges::all_of(arguments, [&](int n) { return nan_count(n) == 0; });
    const bool first_of_any = trace_[node].exact.non_finite > 0 &&
                              std::ranges::all_of(arguments, [&](int n) { return trace_[n].exact.non_finite == 0; });
    return first_nan || first_of_any;
  }

  const Traces& traces_;
  const Judgement& judgement_;
  const ProgramTrace& trace_;
  const std::optional<SourceTrace>& source_;
  Diagnosis& diagnosis_;
};

}  // namespace

void find_culprit(const Traces& traces, Diagnosis& diagnosis) { CulpritSearch(traces, diagnosis).run(); }

void blame(const Traces& traces, int node, Diagnosis& diagnosis) {
  diagnosis.culprit = traces.program.name(node);
  diagnosis.culprit_type = traces.program[node].op->type;
  if (traces.source) blame_source(*traces.source, {traces.source->op_behind(node)}, diagnosis);
}

}  // namespace milrun::golden
