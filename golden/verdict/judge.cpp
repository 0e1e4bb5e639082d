#include "golden/verdict/judge.h"

#include <cmath>
#include <utility>

#include "golden/coremltools_names.h"
#include "golden/verdict/noise.h"
#include "golden/verdict/open_behaviour.h"
#include "kernels/reference/elementwise.h"
#include "runtime/session/inputs.h"

namespace milrun::golden {
namespace {

// Which op a run has reached, and how much it has read on the way.
class RunExtent : public Observer {
 public:
  void before(const Operation& op, std::span<Datum> arguments) override {
    current = &op;
    for (const Datum& argument : arguments) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      elements_read += tensor != nullptr ? tensor->count() : 0;
      met_fp16 |= tensor != nullptr && tensor->dtype() == kFp16;
    }
  }
  const Operation* current = nullptr;
  int64_t elements_read = 0;
  bool met_fp16 = false;
};

class NonFiniteCounts : public Observer {
 public:
  explicit NonFiniteCounts(const Function& function) : by_op(function.operation_count) {}

  void after(Call& call) override {
    for (const Datum& result : call.results()) {
      const auto* tensor = std::get_if<Tensor>(&result);
      if (tensor == nullptr || !is_float(tensor->dtype())) continue;
      by_op[call.op().index] += std::ranges::count_if(tensor->to_vector(), [](double x) { return !std::isfinite(x); });
    }
  }
  std::vector<int64_t> by_op;
};

// coremltools turns an image's scale and bias into leading ops. The source expects them to have been applied.
Tensor preprocessed(const Function& function, const NamedDatum& image) {
  Tensor pixels = image.tensor().as(kFp64).clone();
  const ref::Out values(pixels.mutable_values<double>().data(), pixels.shape());
  for (const Operation* op : preprocessing_ops(function, image.name)) {
    for (const Argument& argument : op->arguments) {
      const Tensor& constant = function[argument.value].constant;
      if (!constant.defined()) continue;
      const auto apply = op->def->role == Role::kScaling ? +[](double x, double y) { return x * y; }
                                                         : +[](double x, double y) { return x + y; };
      ref::combine(values, {constant.to_vector().data(), constant.shape()}, apply, values);
    }
  }
  return pixels;
}

Finding about(const OutputReport& output, Rule rule, const Facts& facts) {
  return Finding{rule, {{"output", output.name}, {"step", output.step}}}.with(facts);
}

const OutputReport& first_wrong(const std::vector<OutputReport>& outputs) {
  return *std::ranges::find(outputs, false, &OutputReport::ok);
}

class Judge {
 public:
  Judge(Experiment& experiment, const JudgeOptions& options)
      : experiment_(experiment),
        options_(options),
        criteria_(options.criteria),
        function_(experiment.function()),
        has_source_(experiment.source() != nullptr) {}

  Judgement judge(const Steps& inputs) && {
    result_.criteria = criteria_;
    take_inputs(inputs);
    expected_ = has_source_ ? experiment_.run_source(result_.source_inputs)
                            : experiment_.run(Work::kRunAtFp64, Precision::kFp64, result_.inputs);
    if (run_program() && pair() && shapes_agree()) compare_values();
    return std::move(result_);
  }

 private:
  void fail(Kind kind, Finding summary) {
    result_.kind = kind;
    result_.summary = std::move(summary);
  }

  void take_inputs(const Steps& inputs) {
    for (const Features& step : inputs) {
      Features& accepted =
          result_.source_inputs.emplace_back(result_.inputs.emplace_back(accept_inputs(function_, step)));
      for (size_t i = 0; i < accepted.size(); ++i) {
        if (function_.interface.inputs[i].kind == Feature::Kind::kImage)
          accepted[i].datum = preprocessed(function_, accepted[i]);
      }
    }
  }

  bool has_default_shapes() const {
    const auto is_default = [](const Feature& feature, const NamedDatum& input) {
      return !feature.is_flexible() || feature.shape == input.tensor().shape();
    };
    return std::ranges::all_of(result_.inputs, [&](const Features& step) {
      return std::ranges::equal(function_.interface.inputs, step, is_default);
    });
  }

  bool run_program() {
    try {
      result_.declared =
          experiment_.run(Work::kRunModel, experiment_.precision_on_trial(), result_.inputs, {&extent_, &open_});
    } catch (const Error& error) {
      if (!has_source_ || extent_.current == nullptr || has_default_shapes()) throw;
      result_.stuck_at = extent_.current;
      fail(Kind::kShape, {Rule::kCannotRunAtShape, {{"message", error.what()}}});
      return false;
    }
    result_.warnings = open_.warnings();
    return true;
  }

  bool pair() {
    try {
      result_.targets = pair_outputs(result_.declared, expected_);
    } catch (const OutputCountMismatch& counts) {
      fail(Kind::kShape, {Rule::kOutputCount,
                          {{"count", static_cast<int64_t>(counts.in_program)},
                           {"expected", static_cast<int64_t>(counts.in_source)}}});
      return false;
    }
    if (result_.targets.empty()) throw Undecided({Rule::kNothingCompared, {{"because", "no_source_output"}}});
    return true;
  }

  // A cheap program gets every run, for the sake of the figures in its report.
  bool saves_runs() const { return extent_.elements_read > options_.frugal_above_elements; }

  void run_source_at_fp64() {
    if (!has_source_ || criteria_.tolerance || std::exchange(source_ran_at_fp64_, true)) return;
    if (const std::optional<Steps> wide = experiment_.run_source_at_fp64(result_.source_inputs)) {
      add_expected_fp64(result_.targets, *wide, expected_);
      result_.outputs = compare_within_budget(result_.targets, result_.declared, criteria_);
    }
  }

  bool shapes_agree() {
    result_.outputs = compare_within_budget(result_.targets, result_.declared, criteria_);
    for (const OutputReport& output : result_.outputs) {
      if (same_shape(output.shape, output.expected_shape)) continue;
      fail(Kind::kShape,
           about(output, Rule::kOutputShape,
                 {{"shape", output.shape}, {"expected", output.expected_shape}, {"has_source", has_source_}}));
      return false;
    }
    return true;
  }

  void leave_out(void (*mark)(Experiment&, const Steps&, std::span<Target>), Rule reason) {
    const std::vector<OutputReport> before = result_.outputs;
    mark(experiment_, result_.inputs, result_.targets);
    result_.outputs = compare_within_budget(result_.targets, result_.declared, criteria_);
    for (size_t t = 0; t < before.size(); ++t) {
      const OutputReport& output = result_.outputs[t];
      if (output.left_out == before[t].left_out) continue;
      result_.warnings.push_back(about(
          output, reason, {{"left_out", output.left_out - before[t].left_out}, {"elements", output.shape.count()}}));
    }
  }

  void compare_values() {
    // Knowing the source's rounding only widens what is allowed, unless that would be taken to be fp16's.
    const auto is_fp16 = [](const Target& target) { return target.expected.dtype() == kFp16; };
    if (!saves_runs() || !all_ok(result_.outputs) || std::ranges::any_of(result_.targets, is_fp16))
      run_source_at_fp64();
    if (has_source_ && !(criteria_.tolerance && all_ok(result_.outputs))) {
      if (experiment_.has_ops(Nature::kRandom)) leave_out(leave_out_random, Rule::kRandomLeftOut);
      if (open_.met_tie() && !all_ok(result_.outputs)) leave_out(leave_out_ties, Rule::kTieLeftOut);
    }
    const bool within_tolerance = criteria_.tolerance && all_ok(result_.outputs);
    if (has_source_ && !within_tolerance && !is_same_function()) return;
    if (all_ok(result_.outputs)) {
      describe_pass();
    } else {
      explain_excess();
    }
  }

  // Where a right program at fp32 is off, that is mostly the source's rounding; at fp16, mostly its own.
  bool passes(NoiseTest& test) {
    if (saves_runs()) {
      if (extent_.met_fp16 ? test.passes_by_fewest_runs() : test.passes()) return true;
      run_source_at_fp64();
      if (test.passes_by_fewest_runs()) return true;
    }
    return test.passes_by_all_runs();
  }

  bool is_same_function() {
    std::optional<NoiseTest> test(std::in_place, experiment_, result_.inputs, result_.targets);
    exact_ = test->exact();
    bool is_same = passes(*test);
    if (!is_same) {
      auto compression = std::make_shared<Compression>(experiment_);
      if (!compression->empty()) {
        test.emplace(experiment_, result_.inputs, result_.targets, compression.get(),
                     [&](int run, double amplitude) { return result_.compression->noise(run, amplitude); });
        result_.compression = std::move(compression);
        is_same = passes(*test);
      }
    }
    const std::vector<OutputReport>& at_fp64 = test->outputs();
    for (size_t t = 0; t < result_.outputs.size(); ++t) result_.outputs[t].noise_ratio = at_fp64[t].noise_ratio;
    if (is_same) return true;

    require_steady_source();
    for (size_t t = 0; t < result_.outputs.size(); ++t) {
      if (at_fp64[t].noise_ratio) result_.outputs[t] = at_fp64[t];
    }
    const OutputReport& wrong = first_wrong(at_fp64);
    fail(Kind::kLogic, about(wrong, Rule::kWrongFunction,
                             {{"noise_ratio", wrong.noise_ratio.value_or(INFINITY)},
                              {"compressed", result_.compression != nullptr}}));
    return false;
  }

  void require_steady_source() {
    if (experiment_.has_ops(Nature::kRandom)) return;
    const std::vector<Target> again = pair_outputs(result_.declared, experiment_.run_source(result_.source_inputs));
    for (size_t t = 0; t < again.size(); ++t) {
      if (!compare_within_budget(again[t], result_.targets[t].expected, {policy::kRepeatableShare}).ok)
        throw Undecided({Rule::kSourceNotRepeatable, {{"output", again[t].name}}});
    }
  }

  // Whether an infinity or NaN that fp64 does not have arose anywhere on the way.
  bool overflows() {
    NonFiniteCounts declared(function_);
    NonFiniteCounts exact(function_);
    experiment_.run(Work::kFindOverflow, experiment_.precision_on_trial(), result_.inputs, {&declared});
    experiment_.run(Work::kFindOverflow, Precision::kFp64, result_.inputs, {&exact});
    const auto is_finite = [](const OutputReport& output) { return std::isfinite(output.max_abs_error); };
    return !std::ranges::equal(declared.by_op, exact.by_op, std::less_equal()) ||
           (!std::ranges::all_of(result_.outputs, is_finite) &&
            std::ranges::count(declared.by_op, 0) < function_.operation_count);
  }

  Finding excess(Rule rule) const {
    const OutputReport& wrong = first_wrong(result_.outputs);
    const Target& target = result_.targets[&wrong - result_.outputs.data()];
    return about(wrong, rule,
                 {{"differing", wrong.differing},
                  {"compared", wrong.compared},
                  {"error", wrong.error},
                  {"is_finite", std::isfinite(wrong.max_abs_error)},
                  {"is_discrete", target.is_discrete()},
                  {"has_source", has_source_}})
        .with(criteria_facts());
  }

  Facts criteria_facts() const {
    if (!criteria_.tolerance) return {{"budget", criteria_.budget}};
    return {{"atol", criteria_.tolerance->atol}, {"rtol", criteria_.tolerance->rtol}};
  }

  void explain_excess() {
    bool rounding_matters = true;
    bool compression_suffices = false;
    if (result_.compression) {
      rounding_matters =
          !all_ok(compare_within_budget(pair_outputs(result_.declared, exact_), result_.declared, criteria_));
      compression_suffices = !all_ok(compare_within_budget(result_.targets, exact_, criteria_));
    }
    if (rounding_matters && overflows()) {
      fail(Kind::kOverflow, excess(Rule::kOverflow));
    } else if (compression_suffices || !rounding_matters) {
      fail(Kind::kCompression, excess(Rule::kCompressionLoss));
    } else {
      fail(Kind::kPrecision, excess(Rule::kLostPrecision));
    }
  }

  void describe_pass() {
    int64_t compared = 0;
    int64_t left_out = 0;
    double error = 0;
    double noise_ratio = 0;
    for (const OutputReport& output : result_.outputs) {
      compared += output.compared;
      left_out += output.left_out;
      error = std::max(error, output.error);
      noise_ratio = std::max(noise_ratio, output.noise_ratio.value_or(0));
    }
    if (compared == 0 && left_out > 0) {
      result_.summary = {Rule::kOnlyShapesCompared};
    } else if (criteria_.tolerance) {
      result_.summary = {Rule::kWithinTolerance, {{"compared", compared}}};
    } else if (!has_source_) {
      result_.summary = {Rule::kSurvivesPrecision, {{"error", error}}};
    } else {
      result_.summary = {Rule::kSameFunction,
                         {{"error", error}, {"noise_ratio", noise_ratio}, {"is_upper_bound", saves_runs()}}};
    }
    result_.summary = result_.summary.with(criteria_facts());
  }

  Experiment& experiment_;
  const JudgeOptions& options_;
  const Criteria& criteria_;
  const Function& function_;
  bool has_source_;
  OpenBehaviour open_;
  RunExtent extent_;
  bool source_ran_at_fp64_ = false;
  Steps expected_;
  Steps exact_;
  Judgement result_;
};

}  // namespace

Judgement judge(Experiment& experiment, const Steps& inputs, const JudgeOptions& options) {
  return Judge(experiment, options).judge(inputs);
}

}  // namespace milrun::golden
