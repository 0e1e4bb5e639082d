#include "golden/verdict.h"

#include <cmath>
#include <utility>

#include "golden/noise.h"
#include "golden/open_behaviour.h"
#include "golden/wording.h"
#include "runtime/exec/inputs.h"

namespace milrun::golden {
namespace {

// Which op a run has reached, and how much it has read on the way.
class Odometer : public Watcher {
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

class NonFiniteCounts : public Watcher {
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
  for (const Operation& op : function.body.operations) {
    const bool scales = op.type == "mul" && function.label(op).starts_with(image.name + "__scaled__");
    const bool shifts = op.type == "add" && function.label(op).starts_with(image.name + "__biased__");
    for (const Argument& argument : op.arguments) {
      const Tensor& constant = function[argument.value].constant;
      if ((!scales && !shifts) || !constant.defined()) continue;
      const std::vector<double> numbers = constant.to_vector();
      const ref::In operand(numbers.data(), constant.shape());
      for_each_index(values.shape(), [&](const Index& i) {
        values[i] = scales ? values[i] * operand.broadcast_at(i) : values[i] + operand.broadcast_at(i);
      });
    }
  }
  return pixels;
}

std::string named(const OutputReport& output) {
  return str("output '", output.name, "'", output.step > 0 ? str(" at step ", output.step) : "");
}

const OutputReport& first_wrong(const std::vector<OutputReport>& outputs) {
  return *std::ranges::find(outputs, false, &OutputReport::ok);
}

class Judge {
 public:
  Judge(Subject& subject, SourceModel* source)
      : subject_(subject), options_(subject.options()), function_(subject.function()), source_(source) {}

  Judgement judge(const Steps& inputs) && {
    take_inputs(inputs);
    expected_ = source_ != nullptr ? run_source() : subject_.run("running at fp64", Precision::kFp64, result_.inputs);
    if (run_program() && pair() && shapes_agree()) compare_values();
    return std::move(result_);
  }

 private:
  void fail(Kind kind, std::string summary) {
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

  Steps run_source() {
    subject_.announce("running the source");
    try {
      return source_->run(result_.source_inputs);
    } catch (const Error& error) {
      throw SourceRefusal("the source cannot run on these inputs: ", error.what());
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
          subject_.run("running the model", options_.plan.precision, result_.inputs, {&odometer_, &open_});
    } catch (const Error& error) {
      if (source_ == nullptr || odometer_.current == nullptr || has_default_shapes()) throw;
      result_.stuck_at = odometer_.current;
      fail(Kind::kShape, str("the model cannot run at a shape that it allows and the source takes: ", error.what()));
      return false;
    }
    result_.warnings = open_.warnings();
    return true;
  }

  bool pair() {
    try {
      result_.targets = pair_outputs(result_.declared, expected_);
    } catch (const OutputCountMismatch& counts) {
      fail(Kind::kShape, str("the model has ", counted(static_cast<int64_t>(counts.in_program), "output"),
                             ", but the source has ", counts.in_source));
      return false;
    }
    require(!result_.targets.empty(), "nothing was compared: the source gives no output");
    return true;
  }

  // A cheap program gets every run, for the sake of the figures in its report.
  bool saves_runs() const { return odometer_.elements_read > options_.frugal_above_elements && !options_.list_ops; }

  void run_source_at_fp64() {
    if (source_ == nullptr || options_.tolerance || std::exchange(source_ran_at_fp64_, true)) return;
    subject_.announce("running the source at fp64");
    subject_.make_room();
    if (const std::optional<Steps> wide = source_->run_at_fp64(result_.source_inputs)) {
      add_expected_fp64(result_.targets, *wide, expected_);
      result_.outputs = compare_within_budget(result_.targets, result_.declared, options_);
    }
  }

  bool shapes_agree() {
    result_.outputs = compare_within_budget(result_.targets, result_.declared, options_);
    for (const OutputReport& output : result_.outputs) {
      if (same_shape(output.shape, output.expected_shape)) continue;
      const std::string_view other = source_ != nullptr ? "the source's" : "its run at fp64";
      fail(Kind::kShape,
           output.shape.rank() == 1 && output.expected_shape.rank() == 1
               ? str(named(output), " has ", counted(output.shape[0], "element"), " against ", output.expected_shape[0],
                     " in ", other)
               : str(named(output), " has shape ", output.shape, " against ", output.expected_shape, " in ", other));
      return false;
    }
    return true;
  }

  void leave_out(void (*mark)(Subject&, const Steps&, std::span<Target>), std::string_view reason) {
    const std::vector<OutputReport> before = result_.outputs;
    mark(subject_, result_.inputs, result_.targets);
    result_.outputs = compare_within_budget(result_.targets, result_.declared, options_);
    for (size_t t = 0; t < before.size(); ++t) {
      const OutputReport& output = result_.outputs[t];
      if (output.left_out == before[t].left_out) continue;
      result_.warnings.push_back(
          {"", str("left out ", output.left_out - before[t].left_out, " of ", counted(output.shape.count(), "element"),
                   " of ", named(output), ", which ", reason)});
    }
  }

  void compare_values() {
    // Knowing the source's rounding only widens what is allowed, unless that would be taken to be fp16's.
    const auto is_fp16 = [](const Target& target) { return target.expected.dtype() == kFp16; };
    if (!saves_runs() || !all_ok(result_.outputs) || std::ranges::any_of(result_.targets, is_fp16))
      run_source_at_fp64();
    if (source_ != nullptr && !(options_.tolerance && all_ok(result_.outputs))) {
      if (subject_.has_ops(Nature::kRandom)) leave_out(leave_out_random, "depend on random ops");
      if (open_.met_tie() && !all_ok(result_.outputs)) leave_out(leave_out_ties, "depend on the order of a tie");
    }
    const bool within_tolerance = options_.tolerance && all_ok(result_.outputs);
    if (source_ != nullptr && !within_tolerance && !is_same_function()) return;
    if (all_ok(result_.outputs)) {
      describe_pass();
    } else {
      explain_excess();
    }
  }

  // Where a right program at fp32 is off, that is mostly the source's rounding; at fp16, mostly its own.
  bool passes(NoiseTest& test) {
    if (saves_runs()) {
      if (odometer_.met_fp16 ? test.passes_by_fewest_runs() : test.passes()) return true;
      run_source_at_fp64();
      if (test.passes_by_fewest_runs()) return true;
    }
    return test.passes_by_all_runs();
  }

  bool is_same_function() {
    std::optional<NoiseTest> test(std::in_place, subject_, result_.inputs, result_.targets);
    exact_ = test->exact();
    bool is_same = passes(*test);
    if (!is_same) {
      auto compression = std::make_unique<Compression>(subject_, *source_);
      if (!compression->empty()) {
        test.emplace(subject_, result_.inputs, result_.targets, compression.get(),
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
    const double ratio = wrong.noise_ratio.value_or(INFINITY);
    fail(Kind::kLogic, str(named(wrong), " is wrong even in exact arithmetic",
                           ratio < 1e5 ? str(", by ", rounded(ratio), " times its rounding noise") : "",
                           result_.compression ? ", and by more than compression explains" : ""));
    return false;
  }

  void require_steady_source() {
    if (subject_.has_ops(Nature::kRandom)) return;
    const std::vector<Target> again = pair_outputs(result_.declared, run_source());
    for (size_t t = 0; t < again.size(); ++t) {
      const ParityOptions repeatable{.budget = 1e-5};
      require(compare_within_budget(again[t], result_.targets[t].expected, repeatable).ok,
              "the source gives other values for '", again[t].name,
              "' each time it runs, and the model has no random op; is the source in training mode?");
    }
  }

  // Whether an infinity or NaN that fp64 does not have arose anywhere on the way.
  bool overflows() {
    NonFiniteCounts declared(function_);
    NonFiniteCounts exact(function_);
    subject_.run("looking for overflow", options_.plan.precision, result_.inputs, {&declared});
    subject_.run("looking for overflow", Precision::kFp64, result_.inputs, {&exact});
    const auto is_finite = [](const OutputReport& output) { return std::isfinite(output.max_abs_error); };
    return !std::ranges::equal(declared.by_op, exact.by_op, std::less_equal()) ||
           (!std::ranges::all_of(result_.outputs, is_finite) &&
            std::ranges::count(declared.by_op, 0) < function_.operation_count);
  }

  std::string excess() const {
    const OutputReport& wrong = first_wrong(result_.outputs);
    const Target& target = result_.targets[&wrong - result_.outputs.data()];
    const std::string some = str(named(wrong), " has ", wrong.differing, " of ", counted(wrong.compared, "element"));
    if (options_.tolerance)
      return str(some, " outside atol ", options_.tolerance->atol, " + rtol ", options_.tolerance->rtol);
    if (!std::isfinite(wrong.max_abs_error)) return str(named(wrong), " has an infinity or NaN out of place");
    if (!is_float(target.expected.dtype())) return str(some, " changed");
    return str(named(wrong), " is off by ", percent(wrong.error), " of its largest magnitude, over the budget of ",
               percent(options_.budget));
  }

  void explain_excess() {
    bool rounding_matters = true;
    bool compression_suffices = false;
    if (result_.compression) {
      rounding_matters =
          !all_ok(compare_within_budget(pair_outputs(result_.declared, exact_), result_.declared, options_));
      compression_suffices = !all_ok(compare_within_budget(result_.targets, exact_, options_));
    }
    if (rounding_matters && overflows()) {
      fail(Kind::kOverflow, str(excess(), "; a value overflows at the declared precision"));
    } else if (compression_suffices || !rounding_matters) {
      fail(Kind::kCompression, str(excess(), "; the compressed weights explain it"));
    } else {
      fail(Kind::kPrecision,
           str(excess(), source_ != nullptr ? "; the function is right, but rounding spoils it" : " by rounding"));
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
    const std::string margin =
        str("the error is ", percent(error), " of the largest magnitude, with a budget of ", percent(options_.budget));
    if (compared == 0 && left_out > 0) {
      result_.summary = "the shapes agree; no value could be compared, as none is deterministic";
    } else if (options_.tolerance) {
      result_.summary = str(counted(compared, "element"), " within atol ", options_.tolerance->atol, " + rtol ",
                            options_.tolerance->rtol);
    } else if (source_ == nullptr) {
      result_.summary = str("it survives its precision: against fp64, ", margin);
    } else {
      result_.summary = str("the same function (", saves_runs() ? "at most " : "", rounded(noise_ratio),
                            " times the rounding noise; the limit is ", kNoiseLimit, "), and ", margin);
    }
  }

  Subject& subject_;
  const ParityOptions& options_;
  const Function& function_;
  SourceModel* source_;
  OpenBehaviour open_;
  Odometer odometer_;
  bool source_ran_at_fp64_ = false;
  Steps expected_;
  Steps exact_;
  Judgement result_;
};

}  // namespace

Judgement judge(Subject& subject, SourceModel* source, const Steps& inputs) {
  return Judge(subject, source).judge(inputs);
}

}  // namespace milrun::golden
