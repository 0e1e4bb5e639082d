#include "golden/locate/diagnosis.h"

#include <cmath>
#include <ranges>

#include "golden/locate/cure.h"
#include "golden/locate/damage.h"
#include "golden/locate/divergence.h"
#include "golden/locate/repair.h"
#include "golden/locate/shape_hints.h"
#include "golden/wording.h"

namespace milrun::golden {
namespace {

// Converters fold these into their neighbours, so they often have no twin without being at fault.
bool only_rearranges(const SourceOp& op) {
  constexpr std::string_view kNames[] = {"alias",     "clone",     "contiguous", "detach",       "expand",
                                         "expand_as", "flatten",   "permute",    "reshape",      "select",
                                         "slice",     "squeeze",   "t",          "to",           "_to_copy",
                                         "transpose", "unsqueeze", "view",       "_unsafe_view", "dropout"};
  const std::string_view name = std::string_view(op.name).substr(op.name.rfind(':') + 1);
  return std::ranges::count(kNames, name.substr(0, name.find('.'))) > 0;
}

class Diagnosis {
 public:
  Diagnosis(Subject& subject, SourceModel* source, const Judgement& judgement, Report& report)
      : subject_(subject), judgement_(judgement), report_(report), trace_(subject, judgement), damage_(trace_) {
    if (source != nullptr) source_.emplace(*source, trace_, judgement.kind == Kind::kShape);
  }

  void run() {
    list_ops();
    switch (judgement_.kind) {
      case Kind::kShape:
        return explain_shapes();
      case Kind::kLogic:
        return explain_divergence();
      case Kind::kOverflow:
      case Kind::kPrecision:
        return explain_rounding();
      case Kind::kCompression:
        return explain_compression();
      default:
        return;
    }
  }

 private:
  void hint(std::string text) {
    if (!text.empty()) report_.hints.push_back(std::move(text));
  }

  void blame(int node) {
    report_.culprit = trace_.name(node);
    report_.culprit_type = trace_[node].op->type;
  }

  // The module is the first op's or, where that has a parent which computes nothing but these ops, that parent.
  void blame_source(const std::vector<const SourceOp*>& ops) {
    if (ops[0] == nullptr) return;
    report_.source_op = *ops[0];
    report_.module = ops[0]->module;
    for (size_t dot = 0; (dot = report_.module.rfind('.')) != std::string::npos; report_.module.resize(dot)) {
      const std::string prefix = report_.module.substr(0, dot + 1);
      for (int node = 0; node < source_->size(); ++node) {
        const std::optional<SourceOp>& op = (*source_)[node].op;
        if (op && (op->module + '.').starts_with(prefix) && !only_rearranges(*op) && std::ranges::count(ops, &*op) == 0)
          return;
      }
    }
  }

  // The ops of the first step that fails, or of the last.
  void list_ops() {
    const std::vector<int> wrong = trace_.wrong_outputs();
    const int step = wrong.empty() ? static_cast<int>(judgement_.inputs.size()) - 1 : trace_[wrong.front()].step;
    rows_.assign(trace_.size(), -1);
    for (int node = 0; node < trace_.size(); ++node) {
      const ProgramTrace::Node& traced = trace_[node];
      if (traced.op == nullptr || traced.step != step) continue;
      rows_[node] = static_cast<int>(report_.ops.size());
      OpReport& row =
          report_.ops.emplace_back(OpReport{trace_.name(node), traced.op->type, trace_.function()[traced.id].type});
      for (const int argument : traced.arguments) {
        if (rows_[argument] >= 0) row.arguments.push_back(rows_[argument]);
      }
      if (!traced.exact.defined) continue;
      row.result.shape = traced.exact.shape;
      row.peak = traced.exact.peak;
      row.error = damage_.error(node);
      row.noise = times_over(largest_finite_magnitude(traced.noise), largest_finite_magnitude(traced.exact.sums));
      if (!source_) continue;
      if (const SourceOp* op = source_->op_behind(node)) row.module = op->module;
      if (source_->twin_of(node) >= 0) set_source_error(node, (*source_)[source_->twin_of(node)].sketch);
    }
    for (const Target& target : judgement_.targets) {
      if (source_ && trace_.node_of(target) >= 0) set_source_error(trace_.node_of(target), Sketch(target.expected));
    }
  }

  void set_source_error(int node, const Sketch& theirs) {
    if (rows_[node] >= 0 && trace_[node].exact.defined)
      report_.ops[rows_[node]].source_error = relative_gap(trace_[node].exact, theirs);
  }

  void explain_shapes() {
    std::vector<Shape> shapes;
    std::vector<Shape> expected_shapes;
    for (const OutputReport& output : judgement_.outputs) {
      if (output.step != judgement_.outputs.front().step) continue;
      shapes.push_back(output.shape);
      expected_shapes.push_back(output.expected_shape);
    }
    const size_t hints_before = report_.hints.size();
    hint(describe_split_rules(shapes, expected_shapes));
    if (report_.hints.size() == hints_before) hint(compare_inner_splits());
    for (size_t t = 0; t < judgement_.outputs.size() && report_.hints.size() == hints_before; ++t) {
      const Target& target = judgement_.targets[t];
      if (!same_shape(judgement_.outputs[t].shape, target.expected.shape()))
        hint(describe_alignment(target.in(judgement_.declared), target.expected));
    }
    if (source_) explain_divergence();
    blame_fragile_range();
  }

  // A `range_1d` that warns of its length, and feeds a wrong output through values that the source does not have.
  void blame_fragile_range() {
    const auto has_no_twin = [&](int node) { return !source_ || source_->twin_of(node) < 0; };
    for (const int reader : reach_back(trace_, trace_.wrong_outputs(), has_no_twin)) {
      std::vector<int> nodes = trace_[reader].arguments;
      nodes.push_back(reader);
      for (const int node : nodes) {
        const auto warning = std::ranges::find(report_.warnings, trace_.name(node), &Warning::op);
        if (warning == report_.warnings.end() || trace_[node].op == nullptr || trace_[node].op->type != "range_1d")
          continue;
        blame(node);
        return hint(
            "the length of this range_1d depends on how its step was rounded. Scale a range of whole numbers instead");
      }
    }
  }

  // Each `split` against each run of results that one of the source's splitting ops gave.
  std::string compare_inner_splits() const {
    std::map<std::pair<int, int>, std::vector<Shape>> ours;
    for (int node = 0; node < trace_.size(); ++node) {
      const Operation* op = trace_[node].op;
      if (op != nullptr && op->type == "split")
        ours[{trace_[node].step, op->index}].push_back(trace_[node].exact.shape);
    }
    std::map<std::vector<int>, std::vector<Shape>> theirs;
    for (int node = 0; source_ && node < source_->size(); ++node) {
      const SourceTrace::Node& piece = (*source_)[node];
      const bool splits =
          piece.op && (piece.op->name.find("split") != std::string::npos || piece.op->name.ends_with("chunk"));
      if (splits) theirs[piece.arguments].push_back(piece.sketch.shape);
    }
    for (const auto& [op, pieces] : ours) {
      for (const auto& [arguments, expected_pieces] : theirs) {
        if (std::string text = describe_split_rules(pieces, expected_pieces); !text.empty()) return text;
      }
    }
    return {};
  }

  void explain_divergence() {
    const std::optional<Divergence> divergence = find_divergence(trace_, *source_);
    if (!divergence) {
      const auto is_input = [&](int node) { return trace_[node].op == nullptr; };
      if (std::ranges::any_of(trace_.wrong_outputs(), is_input))
        hint("the program has no op for it: the output is an input, unchanged");
      return;
    }
    const std::vector<int>& nodes = divergence->program_nodes;
    const std::optional<Repair> repair = find_repair(trace_, *source_, *divergence);
    if (repair) hint(repair->explanation);
    if (source_->has_inside()) {
      name_source_ops(repair && repair->source_node ? std::vector{*repair->source_node} : divergence->source_nodes);
      for (const int node : nodes) {
        report_.mil_ops.push_back(trace_.name(node));
        if (rows_[node] >= 0 && report_.source_op) report_.ops[rows_[node]].module = report_.source_op->module;
      }
    }
    if (divergence->expected.defined()) set_source_error(nodes.back(), Sketch(divergence->expected));
    if (divergence->is_dropped) {
      blame(nodes.back());
      return hint("the program has no op for this: the culprit reads a value that the source changes first");
    }
    const std::optional<int> culprit = repair ? repair->node : likeliest(*divergence);
    if (culprit) blame(*culprit);
    if (judgement_.kind != Kind::kLogic) return;
    hint(compare_inner_splits());
    if (culprit && makes_non_finite(*culprit)) hint(describe_overflowed_constant(*trace_[*culprit].op));
  }

  void name_source_ops(const std::vector<int>& nodes) {
    std::vector<const SourceOp*> ops;
    for (const int node : nodes) {
      if (const std::optional<SourceOp>& op = (*source_)[node].op) ops.push_back(&*op);
    }
    if (ops.empty()) return;
    const SourceOp* last = ops.back();
    std::erase_if(ops, [](const SourceOp* op) { return only_rearranges(*op); });
    if (ops.empty()) ops.push_back(last);
    blame_source(ops);
    std::vector<std::string> others;
    for (const SourceOp* op : ops | std::views::drop(1)) {
      others.push_back(
          op->module == ops[0]->module || op->module.empty() ? op->name : str(op->name, " (module ", op->module, ")"));
    }
    if (!others.empty())
      hint(str("the program has no value between it and ", first_few(others, 4),
               ", so the fault may be in any of them"));
  }

  // Among the ops that stand for one of the source's, when no repair points at one.
  std::optional<int> likeliest(const Divergence& divergence) {
    const std::vector<int>& nodes = divergence.program_nodes;
    const int end = nodes.back();
    if (judgement_.kind == Kind::kLogic && divergence.expected.defined() &&
        trace_[end].exact.non_finite > Sketch(divergence.expected).non_finite) {
      for (const int node : nodes) {
        if (!makes_non_finite(node)) continue;
        hint("an infinity or NaN arises here that the source does not have");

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
        return judgement_.kind == Kind::kShape ? trace_[argument].exact.shape == trace_[node].exact.shape
                                               : !trace_.computes(node) || trace_[node].op->type == "transpose";
      };
      const auto earlier = std::ranges::find_if(trace_[node].arguments, hands_on);
      if (earlier == trace_[node].arguments.end()) return node;
      node = *earlier;
    }
  }

  // As in attention masks, which are scaled by the lowest fp32 number.
  std::string describe_overflowed_constant(const Operation& op) const {
    for (const Argument& argument : op.arguments) {
      const Tensor& constant = trace_.function()[argument.value].constant;
      if (!constant.defined() || constant.dtype() != kFp16) continue;
      if (std::ranges::none_of(constant.to_vector(), [](double x) { return std::isinf(x); })) continue;
      return str(
          "its constant ", argument.name, " is infinite, which is what fp16 makes of a number beyond 65504.\n",
          "If the source's is finite, make it smaller or spare the op: ", op_selector_for(trace_.function(), {&op}));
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

  // What overflows in one layer tends to in every other, so each op that gives or reads too large a value counts.
  std::vector<const Operation*> suspects(int culprit) const {
    const auto is_too_large = [&](int node) {
      return trace_.function()[trace_[node].id].type.dtype == kFp16 && trace_[node].exact.peak > highest_value(kFp16);
    };
    std::vector<const Operation*> ops{trace_[culprit].op};
    for (int node = 0; node < trace_.size() && judgement_.kind == Kind::kOverflow; ++node) {
      const Operation* op = trace_[node].op;
      if (op == nullptr || std::ranges::count(ops, op) > 0) continue;
      if (is_too_large(node) || std::ranges::any_of(trace_[node].arguments, is_too_large)) ops.push_back(op);
    }
    return ops;
  }

  void explain_rounding() {
    const std::optional<Damage::Entry> entry = damage_.entry();
    if (!entry) return;
    blame(entry->node);
    if (source_) blame_source({source_->op_behind(entry->node)});
    hint(entry->explanation);
    if (subject_.options().plan.precision != Precision::kDeclared) return;
    const auto cure = find_cure(subject_, judgement_, suspects(entry->node));
    const bool has_fp16 = std::ranges::any_of(report_.ops, [](const OpReport& op) { return op.result.dtype == kFp16; });
    if (cure && !cure->ops.empty()) {
      if (cure->needs_fp32_outputs)
        hint("fp16 cannot hold the output either: convert with outputs=[ct.TensorType(dtype=np.float32)]");
      for (const Operation* op : cure->ops) report_.keep_fp32.push_back(trace_.function().label(*op));
      report_.op_selector = op_selector_for(trace_.function(), cure->ops);
    } else if (has_fp16) {
      hint(
          "running every op at fp32 does not cure it. The damage is in the stored constants, which only a\n"
          "reconversion mends: use compute_precision=ct.precision.FLOAT32, or an op_selector that spares their ops");
    }
  }

  // The op whose compressed weight adds most to the error.
  void explain_compression() {
    std::optional<int> worst;
    double worst_gain = 0;
    for (int node = 0; node < trace_.size(); ++node) {
      const auto is_compressed = [&](const Argument& argument) {
        return judgement_.compression->is_compressed(argument.value);
      };
      if (trace_[node].op == nullptr || std::ranges::none_of(trace_[node].op->arguments, is_compressed)) continue;
      double inherited = 0;
      for (const int argument : trace_[node].arguments) inherited = std::max(inherited, damage_.error(argument));
      if (damage_.error(node) - inherited <= worst_gain) continue;
      worst_gain = damage_.error(node) - inherited;
      worst = node;
    }
    if (!worst || worst_gain < subject_.options().budget / 4)
      return hint("use more bits or smaller groups, or raise --budget");
    blame(*worst);
    blame_source({source_->op_behind(*worst)});
    hint(str("this op's weight adds most to the error, ", percent(worst_gain), " of its result's largest magnitude.\n",
             "Give it more bits or smaller groups, leave it uncompressed, or raise --budget"));
  }

  Subject& subject_;
  const Judgement& judgement_;
  Report& report_;
  ProgramTrace trace_;
  Damage damage_;
  std::optional<SourceTrace> source_;
  std::vector<int> rows_;  // By node: its position in the report's ops, or -1.
};

}  // namespace

void diagnose(Subject& subject, SourceModel* source, const Judgement& judgement, Report& report) try {
  if (judgement.stuck_at != nullptr) {
    report.culprit = subject.function().label(*judgement.stuck_at);
    report.culprit_type = judgement.stuck_at->type;
    report.hints.emplace_back("a size may have been frozen when the source was traced or converted");
  } else if (!judgement.targets.empty()) {
    Diagnosis(subject, source, judgement, report).run();
  }
} catch (const Error& error) {
  report.warnings.push_back({"", str("the verdict stands, but a closer look failed: ", error.what())});
}

}  // namespace milrun::golden
