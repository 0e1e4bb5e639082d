#include "golden/verdict/judge.h"

#include <cmath>
#include <set>
#include <utility>

#include "golden/lint/edges.h"
#include "golden/verdict/open_behaviour.h"
#include "golden/verdict/run_watch.h"
#include "golden/verdict/same_function.h"
#include "golden/verdict/sum_watch.h"

namespace milrun::golden {
namespace {

const OutputReport& first_wrong(const std::vector<OutputReport>& outputs) {
  return *std::ranges::find(outputs, false, &OutputReport::ok);
}

bool has_wrong_shape(const OutputReport& output) { return !same_shape(output.shape, output.expected_shape); }

bool is_all_nan(const Target& target) {
  const Tensor& values = target.expected;
  if (!is_float(values.dtype())) return values.count() == 0;
  for (int64_t i = 0; i < values.count(); ++i) {
    if (!std::isnan(values.at(i))) return false;
  }
  return true;
}

class Judge {
 public:
  Judge(Experiment& experiment, const Sample& sample, const JudgeOptions& options)
      : experiment_(experiment),
        sample_(sample),
        options_(options),
        function_(experiment.function()),
        has_source_(experiment.source() != nullptr && options.depth != Depth::kNone),
        watch_(function_),
        result_{.depth = options.depth, .criteria = options.criteria} {}

  Judgement judge() && {
    for (const Features& step : sample_.inputs) {
      Features& accepted = result_.inputs.emplace_back(accept_inputs(function_, step, Rounding::kLeftToTheRun));
      note(input_warnings(function_, accepted));
      for (size_t i = 0; has_source_ && i < accepted.size(); ++i) {
        if (is_rounded(accepted[i]) && experiment_.source()->input_dtype(i) == kFp16)
          accepted[i].datum = accepted[i].tensor().as(kFp16);
      }
    }
    result_.source_inputs = inputs_for_source(experiment_, result_.inputs, options_.colour_maps);
    if (result_.depth == Depth::kMeasured && measure_only()) return std::move(result_);
    if (run_both() && pair() && shapes_agree()) compare_values();
    if (!result_.targets.empty()) reference();
    result_.few_floats = watch_.few_floats;
    return std::move(result_);
  }

 private:
  void note(const std::vector<Finding>& findings) {
    result_.findings.insert(result_.findings.end(), findings.begin(), findings.end());
  }

  Reference& reference() {
    std::shared_ptr<Reference>& kept =
        options_.kept_reference != nullptr ? *options_.kept_reference : result_.reference;
    if (!kept) kept = std::make_shared<Reference>(experiment_, result_.source_inputs[0], options_.originals);
    if (!result_.reference) result_.reference = kept;
    return *result_.reference;
  }

  bool is_rounded(const NamedDatum& input) const {
    return input.tensor().dtype() != input_value(function_, input.name).type.dtype;
  }

  Steps run_source(const Steps& inputs) const {
    if (!has_source_) return experiment_.run(Work::kRunAtFp64, Precision::kFp64, inputs);
    return options_.depth == Depth::kFull ? experiment_.run_source(inputs) : experiment_.run_source_again(inputs);
  }

  // False if the two sides cannot be compared, which a closer look must explain.
  bool measure_only() {
    try {
      result_.declared = experiment_.run(Work::kRunModel, experiment_.precision_on_trial(), result_.inputs);
      expected_ = run_source(result_.source_inputs);
      result_.targets = targets_for(function_, result_.declared, expected_);
      measure();
      lift_budgets();
    } catch (const Error&) {
      result_.outputs.clear();
    } catch (const OutputCountMismatch&) {
      result_.outputs.clear();
    }
    if (result_.outputs.empty() || std::ranges::any_of(result_.outputs, has_wrong_shape)) {
      result_.depth = Depth::kScreened;
      criteria_ = options_.criteria;
      return false;
    }
    // Nobody has looked for near ties, so a few whole numbers may differ.
    for (size_t t = 0; t < result_.outputs.size(); ++t) {
      OutputReport& output = result_.outputs[t];
      if (result_.targets[t].is_discrete() && are_few(output.differing, output.compared)) count_as_ties(output);
    }
    fail_by_excess(is_compressed(experiment_) ? Rule::kCompressionLoss : Rule::kLostPrecision);
    return true;
  }

  void measure() {
    result_.metrics = measure_sample(function_, sample_, result_.targets, result_.declared, options_.metrics);
  }

  void lift_budgets() {
    for (const Requirement& requirement : criteria_.requirements) {
      for (const Outcome& outcome : check_requirement(requirement, result_.metrics)) {
        if (outcome.replaces_budget && !criteria_.tolerance) criteria_.unbudgeted.push_back(outcome.requirement.output);
      }
    }
    compare_outputs();
  }

  // A model must run at every shape that it allows, whatever the source does there.
  bool run_both() {
    std::optional<SourceRefusal> refusal;
    try {
      if (has_source_) expected_ = run_source(result_.source_inputs);
    } catch (const SourceRefusal& error) {
      if (has_default_shapes(function_, result_.inputs)) throw;
      refusal = error;
    }
    const Precision precision = experiment_.precision_on_trial();
    SumWatch sums(experiment_);
    try {
      result_.declared = experiment_.run(Work::kRunModel, precision, result_.inputs,
                                         {&watch_, &open_, keeps_declared_dtypes(precision) ? &sums : nullptr});
    } catch (const Error& error) {
      if (watch_.current == nullptr || has_default_shapes(function_, result_.inputs)) throw;
      return stop_at(*watch_.current, error.what(), has_source_ && !refusal);
    }
    // As where a range reaches beyond a table of positions. MIL leaves that open, where PyTorch raises.
    if (open_.outgrown_table != nullptr && (refusal || !has_source_) && !has_default_shapes(function_, result_.inputs))
      return stop_at(*open_.outgrown_table,
                     str("'", function_.label(*open_.outgrown_table), "' then reads beyond its table"), false);
    if (refusal) throw SourceRefusal(*refusal);
    if (result_.depth == Depth::kNone) return false;
    if (!has_source_) expected_ = run_source(result_.inputs);
    note(open_.warnings());
    note(sums.warnings());
    result_.is_large = saves_runs();
    return true;
  }

  bool stop_at(const Operation& op, const std::string& why, bool source_takes_it) {
    result_.stuck_at = &op;
    result_.fail(
        {Rule::kCannotRunAtShape, {{"message", why}, {"source_takes_it", source_takes_it}}, function_.label(op)});
    return false;
  }

  bool pair() {
    try {
      result_.targets = targets_for(function_, result_.declared, expected_);
    } catch (const OutputCountMismatch& counts) {
      result_.fail(
          {Rule::kOutputCount,
           {{"count", static_cast<int64_t>(counts.in_program)}, {"expected", static_cast<int64_t>(counts.in_source)}}});
      return false;
    }
    if (result_.targets.empty()) throw Undecided({Rule::kNothingCompared, {{"because", "no_source_output"}}});
    return true;
  }

  // A cheap program gets every run, for the sake of the figures in its report.
  bool saves_runs() const { return watch_.elements_read > options_.frugal_above_elements; }

  void run_source_at_fp64() {
    if (!has_source_ || criteria_.tolerance || std::exchange(source_ran_at_fp64_, true)) return;
    if (const std::optional<Steps> wide = experiment_.run_source_at_fp64(result_.source_inputs)) {
      add_expected_fp64(result_.targets, *wide, expected_);
      compare_outputs();
    }
  }

  void compare_outputs() {
    result_.outputs = compare_within_budget(result_.targets, result_.declared, criteria_);
    for (size_t t = 0; ties_ && ties_->needed_scales.empty() && t < result_.outputs.size(); ++t) {
      OutputReport& output = result_.outputs[t];
      if (output.ok) continue;
      const Target& target = result_.targets[t];
      const OutputReport settled = compare_within_budget(target, target.in(settled_), criteria_);
      if (!settled.ok) continue;
      if (has_wrong_shape(output)) {
        const int64_t surplus = std::abs(output.shape.count() - settled.shape.count());
        output = settled;
        output.differing = surplus;
      }
      count_as_ties(output);
    }
  }

  void settle_ties() {
    if (!watch_.met_decision || criteria_.tolerance || std::exchange(looked_for_ties_, true)) return;
    try {
      const NearTies recorded(reference(), result_.inputs, criteria_.budget);
      NearTies watching = recorded;
      settled_ = experiment_.run(Work::kFindTies, experiment_.precision_on_trial(), result_.inputs, {&watching});
      if (watching.first_op == nullptr) return;
      result_.ties = recorded;
      ties_ = watching;
    } catch (const Error&) {
      return;  // Another decision led to a size or an index that a later op refuses.
    }
    compare_outputs();
  }

  bool shapes_agree() {
    const auto agrees = [&](const Target& each) {
      return same_shape(each.in(result_.declared).shape(), each.expected.shape());
    };
    if (std::ranges::all_of(result_.targets, agrees)) return true;
    compare_outputs();
    if (std::ranges::any_of(result_.outputs, has_wrong_shape)) settle_ties();
    const auto wrong = std::ranges::find_if(result_.outputs, has_wrong_shape);
    if (wrong == result_.outputs.end()) return true;
    result_.fail(about(*wrong, Rule::kOutputShape,
                       {{"shape", wrong->shape}, {"expected", wrong->expected_shape}, {"has_source", has_source_}}));
    return false;
  }

  void leave_out(void (*mark)(Experiment&, const Steps&, std::span<Target>), Rule reason) {
    const std::vector<OutputReport> before = result_.outputs;
    mark(experiment_, result_.inputs, result_.targets);
    compare_outputs();
    for (size_t t = 0; t < before.size(); ++t) {
      const OutputReport& output = result_.outputs[t];
      if (output.left_out == before[t].left_out) continue;
      const Rule rule = output.compared == 0 && reason == Rule::kRandomLeftOut ? Rule::kNoValueCompared : reason;
      note({about(output, rule,
                  {{"left_out", output.left_out - before[t].left_out}, {"elements", output.shape.count()}})});
    }
  }

  void compare_values() {
    const bool may_be_random = has_source_ && experiment_.has_ops(Nature::kRandom);
    if (may_be_random) compare_outputs();
    if (may_be_random && !(criteria_.tolerance && all_ok(result_.outputs)))
      leave_out(leave_out_random, Rule::kRandomLeftOut);
    measure();
    // No requirement excuses an overflow, so the budget stays until that is ruled out.
    const bool may_overflow = watch_.met_non_finite() || has_input_overflow();
    may_overflow ? compare_outputs() : lift_budgets();
    // Knowing the source's rounding only widens what is allowed, unless that would be taken to be fp16's.
    const auto is_fp16 = [](const Target& target) { return target.expected.dtype() == kFp16; };
    const bool may_need_it = !all_ok(result_.outputs) && !is_compressed(experiment_);
    if (may_need_it ||
        (result_.depth == Depth::kFull && (!saves_runs() || std::ranges::any_of(result_.targets, is_fp16))))
      run_source_at_fp64();
    if (has_source_ && open_.met_tie() && !all_ok(result_.outputs)) leave_out(leave_out_ties, Rule::kTieLeftOut);
    if (!all_ok(result_.outputs)) settle_ties();
    note_outputs();
    const bool within_tolerance = criteria_.tolerance && all_ok(result_.outputs);
    if (has_source_ && !within_tolerance && !ask_whether_same()) return;
    if (may_overflow && !criteria_.requirements.empty() &&
        (all_ok(result_.outputs) || cause_of_excess() != Rule::kOverflow)) {
      lift_budgets();
      count_ties_of_constants();
    }
    add_the_answers_figures();
    if (all_ok(result_.outputs)) {
      describe_pass();
    } else {
      fail_by_excess(cause_of_excess());
    }
    warn_of_overflow();
  }

  bool ask_whether_same() {
    reference();
    const FunctionQuestion question{result_.reference, result_.inputs, result_.targets, saves_runs(),
                                    [&] { run_source_at_fp64(); }};
    std::optional<FunctionAnswer> screened =
        result_.depth == Depth::kScreened ? screen_function(question, result_.declared) : std::nullopt;
    if (!screened) result_.depth = Depth::kFull;
    answer_ = screened ? std::move(*screened) : is_same_function(question);
    result_.reference = answer_.reference;
    result_.is_compressed = answer_.reference->is_lossy();
    if (answer_.is_same) {
      for (const Target& target : result_.targets)
        result_.gap = std::max(result_.gap, error_share(target, target.in(answer_.exact)));
      result_.differences = answer_.differences;
      if (!answer_.differences.empty())
        note({about(first_wrong(answer_.differences), Rule::kSmallDifference, {{"error", result_.gap}})});
      if (!answer_.doubts.empty()) settle_ties();
      count_ties_of_constants();
      return true;
    }

    require_steady_source();
    for (size_t t = 0; t < result_.outputs.size(); ++t) {
      if (answer_.outputs[t].noise_ratio) result_.outputs[t] = answer_.outputs[t];
    }
    const OutputReport& wrong = first_wrong(answer_.outputs);
    result_.fail(about(wrong, Rule::kWrongFunction,
                       {{"noise_ratio", wrong.noise_ratio.value_or(INFINITY)}, {"compressed", result_.is_compressed}}));
    return false;
  }

  void add_the_answers_figures() {
    for (size_t t = 0; t < answer_.outputs.size(); ++t) {
      OutputReport& output = result_.outputs[t];
      output.noise_ratio = answer_.outputs[t].noise_ratio;
      output.smallest_fault = answer_.outputs[t].smallest_fault;
      if (output.smallest_fault && !criteria_.tolerance && criteria_.has_budget_for(output.name))
        output.smallest_fault = std::min(*output.smallest_fault, criteria_.budget);
    }
    for (size_t t = 0; t < answer_.doubts.size(); ++t) {
      const OutputReport& far = answer_.doubts[t];
      const Target& target = result_.targets[t];
      if (far.ok || result_.outputs[t].ties > 0 || (target.is_discrete() && are_few(far.differing, far.compared)))
        continue;
      // What is near the source as it ships hides nothing, wherever a step takes it at fp64.
      if (!compare_within_budget(target, target.in(result_.declared), {}).ok)
        note({about(far, Rule::kCannotTell, scale_needed(target, far, {}))});
    }
  }

  // Constants without an original turn a few ties even in the reference program. The noise runs have shown that.
  void count_ties_of_constants() {
    if (!ties_ || !ties_->all_within_budget || !ties_->needed_scales.empty() || result_.is_compressed) return;
    for (size_t t = 0; t < result_.outputs.size(); ++t) {
      OutputReport& output = result_.outputs[t];
      const Target& target = result_.targets[t];
      if (output.ok || !compare_within_budget(target_for(target.in(answer_.exact)), target.in(settled_), criteria_).ok)
        continue;
      // A turned tie makes a jump, where rounded constants make many small errors.
      const int64_t jumps = compare_within_budget(target, target.in(answer_.exact), criteria_).differing;
      const int64_t moved = compare_within_budget(target, target.in(answer_.exact), {criteria_.budget / 4}).differing;
      if (are_few(moved, output.compared) && 2 * jumps > moved) count_as_ties(output);
    }
  }

  void require_steady_source() {
    if (experiment_.has_ops(Nature::kRandom)) return;
    const std::vector<Target> again = pair_outputs(result_.declared, experiment_.run_source(result_.source_inputs));
    for (size_t t = 0; t < again.size(); ++t) {
      if (!compare_within_budget(again[t], result_.targets[t].expected, {policy::kRepeatableShare}).ok)
        throw Undecided({Rule::kSourceNotRepeatable, {{"output", again[t].name}}});
    }
  }

  Precision widest() const { return result_.depth == Depth::kFull ? Precision::kFp64 : Precision::kFp32; }

  const RunWatch& exact_watch() {
    if (!exact_watch_)
      experiment_.run(Work::kFindOverflow, widest(), result_.inputs, {&exact_watch_.emplace(function_)});
    return *exact_watch_;
  }

  bool has_input_overflow() const {
    return std::ranges::count(result_.findings, Rule::kInputOverflows, &Finding::rule) > 0;
  }

  // Whether an infinity or NaN that fp64 does not have arose anywhere on the way.
  bool overflows() {
    const auto is_finite = [](const OutputReport& output) { return std::isfinite(output.max_abs_error); };
    if (!std::ranges::all_of(result_.outputs, is_finite)) return watch_.met_non_finite() || has_input_overflow();
    return watch_.met_non_finite() && watch_.has_more_non_finite_than(exact_watch());
  }

  void warn_of_overflow() {
    if (watch_.origins.empty()) return;
    Names ops;
    for (const Operation* op : watch_.overflows_beside(exact_watch())) ops.push_back(function_.label(*op));
    if (!ops.empty()) note({{Rule::kHiddenOverflow, {{"ops", ops}}, ops[0]}});
  }

  Facts criteria_facts() const {
    if (!criteria_.tolerance) return {{"budget", criteria_.budget}};
    return {{"atol", criteria_.tolerance->atol}, {"rtol", criteria_.tolerance->rtol}};
  }

  bool has_quantizers() const { return result_.is_compressed && !result_.reference->activations().empty(); }

  void fail_by_excess(Rule rule) {
    Finding why{
        rule, {{"has_source", has_source_}, {"is_certain", answer_.doubts.empty()}, {"activations", has_quantizers()}}};
    if (ties_ && ties_->needed_scales.size() == 1 &&
        all_ok(compare_within_budget(result_.targets, settled_, criteria_)))
      why = why.with(
          {{"scale_of", ties_->needed_scales.begin()->first}, {"needed_scale", ties_->needed_scales.begin()->second}});
    if (rule == Rule::kRoundedInput) why.set({"inputs", rounded_inputs_});
    result_.fail_by_outputs(why.with(criteria_facts()));
  }

  // Whether the model would be within the budget of a source that got the inputs as fp16 has them.
  bool rounded_inputs_explain_it() try {
    Steps rounded = result_.source_inputs;
    std::set<std::string> names;
    for (size_t step = 0; step < rounded.size(); ++step) {
      for (size_t i = 0; i < rounded[step].size(); ++i) {
        const NamedDatum& input = result_.inputs[step][i];
        if (!is_rounded(input) || function_.interface.inputs[i].kind == Feature::Kind::kImage) continue;
        rounded[step][i].datum = input.tensor().as(kFp16);
        if (rounded[step][i].tensor().to_vector() != input.tensor().to_vector()) names.insert(input.name);
      }
    }
    rounded_inputs_.assign(names.begin(), names.end());
    if (names.empty() || (has_source_ && experiment_.source()->is_recording())) return false;
    return all_ok(compare_within_budget(targets_for(function_, result_.declared, run_source(rounded)), result_.declared,
                                        criteria_));
  } catch (const SourceRefusal&) {
    return false;
  }

  Rule cause_of_excess() {
    if (!result_.is_compressed)
      return overflows() ? Rule::kOverflow : rounded_inputs_explain_it() ? Rule::kRoundedInput : Rule::kLostPrecision;
    const Steps wide = experiment_.run(Work::kScreen, widest(), result_.inputs);
    const bool rounding_matters =
        !all_ok(compare_within_budget(pair_outputs(result_.declared, wide), result_.declared, criteria_));
    if (rounding_matters && overflows()) return Rule::kOverflow;
    // Rounding moves a quantized activation by whole steps, which no wider float fixes.
    const bool compression_suffices =
        has_quantizers() || !all_ok(compare_within_budget(result_.targets, wide, criteria_));
    return compression_suffices || !rounding_matters ? Rule::kCompressionLoss : Rule::kLostPrecision;
  }

  // Each output that near ties or the source's own rounding excuse says so.
  Facts excuses() {
    int64_t ties = 0;
    bool by_source = false;
    for (size_t t = 0; t < result_.outputs.size(); ++t) {
      const OutputReport& output = result_.outputs[t];
      const bool is_discrete = result_.targets[t].is_discrete();
      ties += output.ties;
      by_source |= output.ties == 0 && criteria_.has_budget_for(output.name) &&
                   output.error > (is_discrete ? 0 : criteria_.budget);
      if (output.ties == 0 || (is_discrete && are_few(output.ties, output.compared))) continue;
      note({about(output, Rule::kTiesMatter, {{"ties", output.ties}, {"elements", output.compared}})});
    }
    const auto has_budget = [&](const Target& target) {
      return !target.is_discrete() && criteria_.has_budget_for(target.name);
    };
    Facts facts{{"has_budget", criteria_.unbudgeted.empty() || std::ranges::any_of(result_.targets, has_budget)},
                {"ties", ties},
                {"by_source_rounding", by_source}};
    if (ties > 0)
      facts.insert(facts.end(), {{"tie_op", function_.label(*ties_->first_op)}, {"tie_type", ties_->first_op->type}});
    return facts;
  }

  void describe_pass() {
    const auto has_elements = [](const Target& target) { return target.expected.count() > 0; };
    if (std::ranges::all_of(result_.targets, is_all_nan) && std::ranges::any_of(result_.targets, has_elements))
      throw Undecided({Rule::kNothingCompared, {{"because", "all_nan"}}});

    OutputReport all;
    for (size_t t = 0; t < result_.outputs.size(); ++t) {
      const OutputReport& output = result_.outputs[t];
      all.compared += output.compared;
      if (!result_.targets[t].is_discrete() && criteria_.has_budget_for(output.name))
        all.error = std::max(all.error, output.error);
      all.noise_ratio = std::max(all.noise_ratio, output.noise_ratio);
      all.smallest_fault = std::max(all.smallest_fault, output.smallest_fault);
    }
    if (criteria_.tolerance) {
      result_.summary = {Rule::kWithinTolerance, {{"compared", all.compared}}};
    } else if (!has_source_) {
      result_.summary = Finding{Rule::kSurvivesPrecision, {{"error", all.error}}}.with(excuses());
    } else {
      result_.summary = Finding{Rule::kSameFunction,
                                {{"error", all.error},
                                 {"noise_ratio", all.noise_ratio.value_or(0)},
                                 {"is_upper_bound", saves_runs()},
                                 {"smallest_fault", all.smallest_fault.value_or(0)}}}
                            .with(excuses());
    }
    result_.summary = result_.summary.with(criteria_facts());
  }

  void note_outputs() {
    std::vector<Finding> found = output_warnings(function_, result_.declared[0]);
    for (size_t step = 1; step < result_.declared.size(); ++step)
      merge_warnings(found, output_warnings(function_, result_.declared[step]));
    note(found);
  }

  Experiment& experiment_;
  const Sample& sample_;
  const JudgeOptions& options_;
  const Function& function_;
  bool has_source_;
  OpenBehaviour open_;
  RunWatch watch_;
  std::optional<RunWatch> exact_watch_;
  std::optional<NearTies> ties_;  // It has watched the run that gave `settled_`.
  Steps settled_;
  bool looked_for_ties_ = false;
  bool source_ran_at_fp64_ = false;
  Steps expected_;
  FunctionAnswer answer_;
  Names rounded_inputs_;
  Judgement result_;
  Criteria& criteria_ = result_.criteria;
};

}  // namespace

Judgement judge(Experiment& experiment, const Sample& sample, const JudgeOptions& options) {
  return Judge(experiment, sample, options).judge();
}

}  // namespace milrun::golden
