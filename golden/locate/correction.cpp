#include "golden/locate/correction.h"

#include <cmath>

namespace milrun::golden {
namespace {

constexpr int kHighestRank = 5;  // Core ML's.

// Changes the arguments of the op that gives one value, or passes one of them on as that value.
class Edit : public Observer {
 public:
  Edit(ValueId result, std::function<void(std::span<Datum>)> change) : result_(result), change_(std::move(change)) {}
  void before(const Operation& op, std::span<Datum> arguments) override {
    if (std::ranges::count(op.results, result_) > 0) change_(arguments);
  }
  void after(Call& call) override {
    if (passed_on >= 0 && call.op().results == std::vector{result_})
      call.results()[0] = *call.operands()[passed_on].datum;
  }

  int passed_on = -1;

 private:
  ValueId result_;
  std::function<void(std::span<Datum>)> change_;
};

class CorrectionSearch {
 public:
  CorrectionSearch(const ProgramTrace& program, const SourceTrace& source, const Divergence& divergence)
      : program_(program),
        source_(source),
        divergence_(divergence),
        slice_(cut_divergence(program, source, divergence, program.experiment())),
        experiment_(program.experiment().on_part(slice_.program)),
        wanted_(divergence.expected.to_vector()),
        wanted_sketch_(divergence.expected) {
    std::vector<int> statics;
    for (const int node : divergence.source_nodes) {
      for (const int argument : source[node].arguments) {
        if (source[argument].is_static && source[argument].sketch.shape.count() > 1) statics.push_back(argument);
      }
    }
    source_constants_ = source.capture(statics);
  }

  std::optional<Correction> find() {
    // What the unchanged ops nearly give can be met by chance.
    if (wanted_.size() < policy::kFewestCorrectionElements ||
        is_right(run(divergence_.program_nodes.back(), [](std::span<Datum>) {})))
      return std::nullopt;
    for (const auto attempt :
         {&CorrectionSearch::swap_operands, &CorrectionSearch::move_axis, &CorrectionSearch::restore_constant,
          &CorrectionSearch::fit_scalar, &CorrectionSearch::pass_over}) {
      for (const int node : divergence_.program_nodes) {
        const Operation* op = program_[node].op;
        for (int position = 0; op != nullptr && position < std::ssize(op->arguments); ++position) {
          std::optional<Finding> found = (this->*attempt)(node, position);
          if (!found) continue;
          found->op = program_.name(node);
          return Correction{node, *found, folded_};
        }
      }
    }
    return std::nullopt;
  }

 private:
  const Argument& argument(int node, int position) const { return program_[node].op->arguments[position]; }
  const Value& value(int node, int position) const { return program_.function()[argument(node, position).value]; }

  Tensor run(int node, std::function<void(std::span<Datum>)> change, int passed_on = -1) {
    Edit edit(program_[node].id, std::move(change));
    edit.passed_on = passed_on;
    try {
      return experiment_
          .run(Work::kFindCorrection, Precision::kFp64, {slice_.inputs},
               {program_.judgement().reference->unquantizing(), &edit})[0][0]
          .tensor();
    } catch (const Error&) {
      return {};
    }
  }
  Tensor run_with(int node, int position, const Tensor& replacement) {
    return run(node, [&](std::span<Datum> arguments) { arguments[position] = replacement; });
  }

  bool is_right(const Tensor& result) const {
    if (!result.defined() || result.count() != std::ssize(wanted_)) return false;
    if (program_.judgement().kind == Kind::kShape && !same_shape(result.shape(), divergence_.expected.shape()))
      return false;
    const int end = divergence_.program_nodes.back();
    const Sketch sketch(result);
    return program_.noise_ratio(end, sketch, wanted_sketch_, 1) <= 1 ||
           program_.has_come_near(end, sketch, wanted_sketch_);
  }

  std::optional<Finding> swap_operands(int node, int position) {
    const Operation& op = *program_[node].op;
    const std::string& name = argument(node, position).name;
    const int other = op.find_argument(name == "x" ? "y" : name == "a" ? "b" : "");
    if (other < 0 ||
        !is_right(run(node, [&](std::span<Datum> arguments) { std::swap(arguments[position], arguments[other]); })))
      return {};
    return Finding{Rule::kSwappedOperands, {{"argument", name}, {"other", op.arguments[other].name}}};
  }

  std::optional<Finding> move_axis(int node, int position) {
    const Tensor& given = value(node, position).constant;
    const std::string& name = argument(node, position).name;
    if ((name != "axis" && name != "axes") || !given.defined() || given.count() != 1) return {};
    for (int axis = 0; axis < kHighestRank; ++axis) {
      if (!is_right(run_with(node, position, Tensor::full(kInt32, given.shape(), axis)))) continue;
      return Finding{Rule::kWrongAxis, {{"argument", name}, {"stored", given.at(0)}, {"right", axis}}};
    }
    return {};
  }

  std::optional<Finding> restore_constant(int node, int position) {
    const Value& stored = value(node, position);
    if (!program_.experiment().is_constant(argument(node, position).value) || !stored.type.has_static_shape())
      return {};
    for (const auto& [origin, theirs] : source_constants_) {
      if (theirs.count() != stored.type.shape->count() ||
          !is_right(run_with(node, position, theirs.reshaped(*stored.type.shape))))
        continue;
      if (source_[origin].op) folded_ = origin;
      return Finding{
          Rule::kDamagedConstant,
          {{"constant", stored.name}, {"source_constant", source_[origin].name}, {"is_folded", folded_.has_value()}}};
    }
    return {};
  }

  // The source may have an op here that happens to change nothing.
  std::optional<Finding> pass_over(int node, int position) {
    if (program_.experiment().is_constant(argument(node, position).value) ||
        !is_right(run(node, [](std::span<Datum>) {}, position)))
      return {};
    const auto rearranges = [&](int theirs) { return source_[theirs].op && source_[theirs].op->only_rearranges(); };
    for (const int reader : reach_back(source_, divergence_.source_nodes, rearranges)) {
      for (const int theirs : source_[reader].arguments) {
        const auto is_equal = [&](int other) { return source_[other].sketch.sums == source_[theirs].sketch.sums; };
        if (!rearranges(theirs) && std::ranges::any_of(source_[theirs].arguments, is_equal)) folded_ = theirs;
      }
    }
    return Finding{Rule::kNeedlessOp, {{"argument", argument(node, position).name}}};
  }

  // Gauss-Newton on one unknown.
  std::optional<Finding> fit_scalar(int node, int position) {
    const Tensor& given = value(node, position).constant;
    if (!given.defined() || given.count() != 1 || !is_float(given.dtype())) return {};
    const auto with = [&](double number) {
      return run_with(node, position, Tensor::full(kFp64, given.shape(), number));
    };
    double number = std::isinf(given.at(0)) ? std::copysign(highest_value(kFp32), given.at(0)) : given.at(0);
    // An epsilon that only matters at an exact zero has no slope to follow.
    const bool is_needless = is_right(with(0));
    if (is_needless) number = 0;
    for (int round = 0; round < policy::kMostFitRounds && !is_needless && std::isfinite(number); ++round) {
      const Tensor here = with(number);
      const double nudge = number != 0 ? policy::kFitStepShare * std::abs(number) : policy::kFitStepAtZero;
      const Tensor near = with(number + nudge);
      if (!here.defined() || !near.defined() || here.count() != std::ssize(wanted_) || near.count() != here.count())
        return {};
      double along = 0;
      double slope_squares = 0;
      for (int64_t i = 0; i < here.count(); ++i) {
        const double slope = (near.at(i) - here.at(i)) / nudge;
        if (!std::isfinite(slope * wanted_[i])) continue;
        along += slope * (wanted_[i] - here.at(i));
        slope_squares += slope * slope;
      }
      const double step = slope_squares > 0 ? along / slope_squares : 0;
      number += step;
      if (std::abs(step) <= policy::kFoldingShare * std::abs(number)) break;
    }
    if (!is_right(with(number))) return {};
    const DType dtype = value(node, position).type.dtype;
    return Finding{Rule::kWrongScalar,
                   {{"argument", argument(node, position).name},
                    {"stored", given.at(0)},
                    {"right", number},
                    {"dtype", std::string(name_of(dtype))},
                    {"is_unstorable", round_to(number, dtype) == round_to(given.at(0), dtype)}}};
  }

  const ProgramTrace& program_;
  const SourceTrace& source_;
  const Divergence& divergence_;
  Slice slice_;
  Experiment experiment_;
  std::vector<double> wanted_;
  Sketch wanted_sketch_;
  std::map<int, Tensor> source_constants_;
  std::optional<int> folded_;
};

}  // namespace

std::optional<Correction> find_correction(const ProgramTrace& program, const SourceTrace& source,
                                          const Divergence& divergence) {
  if (divergence.is_dropped || !divergence.expected.defined() || divergence.expected.dtype() == kString ||
      divergence.program_nodes.size() > policy::kMostCorrectionOps) {
    return std::nullopt;
  }
  try {
    return CorrectionSearch(program, source, divergence).find();
  } catch (const Error&) {
    return std::nullopt;  // These ops cannot stand alone.
  }
}

}  // namespace milrun::golden
