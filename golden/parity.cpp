// The four stages in order: experiment, verdict, diagnosis, report.
#include "golden/parity.h"

#include "golden/experiment/samples.h"
#include "golden/lint/device_rules.h"
#include "golden/lint/edges.h"
#include "golden/lint/placement.h"
#include "golden/locate/culprit.h"
#include "golden/locate/mistakes.h"
#include "golden/remedy/cure.h"
#include "golden/remedy/remedy.h"
#include "golden/report/progress_text.h"
#include "golden/selfcheck/op_check.h"
#include "kernels/tuned/threads.h"

namespace milrun::golden {
namespace {

// The finding for whatever keeps `work` from its end, short of being cancelled.
std::optional<Finding> obstacle_to(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (const Undecided& undecided) {
  return undecided.reason;
} catch (const SourceRefusal& refusal) {
  return Finding{Rule::kSourceRefusesInputs, {{"message", refusal.what()}}};
} catch (const Error& error) {
  return Finding{Rule::kRefused, {{"message", error.what()}}};
} catch (const LimitReached& limit) {
  return Finding{Rule::kLimitReached, {{"message", limit.what()}}};
} catch (const std::bad_alloc&) {
  return Finding{Rule::kLimitReached};
}

bool is_refusal(Rule rule) {
  return rule == Rule::kRefused || rule == Rule::kSourceRefusesInputs || rule == Rule::kSourceRefusesAllDrawn;
}

// Holds each op to the oracle. A disagreement is milrun's own fault, and overrides whatever else the report says.
bool kernels_are_right(Experiment& experiment, OpOracle& oracle, Precision precision, Report& report) {
  OpCheck check(oracle);
  // The oracle knows nothing of the Neural Engine.
  experiment.run_every_op(Work::kCheckKernels, precision == Precision::kAne ? Precision::kDeclared : precision,
                          report.inputs, check);
  report.kernels = {check.compared(), check.skipped(), std::ssize(check.faults())};
  if (check.faults().empty()) return true;

  const KernelFault& fault = check.faults().front();
  const KernelSet kernels = experiment.options().plan.kernels;
  report.verdict = Verdict::kFail;
  report.kind = Kind::kKernel;
  report.summary = {
      Rule::kKernelFault, {{"kernels", std::string(name_of(kernels))}, {"type", fault.op->type}}, fault.result};
  report.diagnosis = {.culprit = fault.result, .culprit_type = fault.op->type};
  for (const std::string& part : {fault.extent, fault.worst})
    report.diagnosis.hints.push_back({Rule::kKernelDifference, {{"message", part}}, fault.result});
  if (kernels == KernelSet::kTuned) report.diagnosis.hints.push_back({Rule::kTryReferenceKernels});
  return false;
}

void check_kernels_only(Experiment& experiment, const Steps& inputs, OpOracle& oracle, Report& report) {
  report.inputs = inputs.empty() ? Steps{draw_inputs(experiment.function(), experiment.seed())} : inputs;
  report.trials = 1;
  if (!kernels_are_right(experiment, oracle, experiment.precision_on_trial(), report)) return;
  if (report.kernels->compared == 0) throw Undecided({Rule::kNothingCompared, {{"because", "no_deterministic_op"}}});
  report.verdict = Verdict::kPass;
  report.summary = {Rule::kKernelsAgree, {{"kernels", std::string(name_of(experiment.options().plan.kernels))}}};
}

void add_placements(const Experiment& experiment, std::vector<OpReport>& rows) {
  const Function& function = experiment.function();
  const std::vector<OpPlacement> placed = place_ops(function);
  std::map<std::string, std::optional<bool>> by_result;
  for_each_operation(function.body, [&](const Operation& op) {
    for (const ValueId id : op.results) by_result[function[id].name] = placed[op.index].can_run();
  });
  for (OpReport& row : rows) row.neural_engine = by_result[row.name];
}

// They come first, and stand for what a run says of the same op.
void add_refusals(const Program& program, std::vector<Finding>& warnings) {
  std::vector<Finding> refusals = device_findings(program);
  std::erase_if(refusals, std::not_fn(is_refused));
  std::erase_if(warnings, [&](const Finding& warning) {
    return warning.rule == Rule::kDeviceMayDiffer && std::ranges::count(refusals, warning.op, &Finding::op) > 0;
  });
  warnings.insert(warnings.begin(), refusals.begin(), refusals.end());
}

void locate(Experiment& experiment, const Judgement& judgement, const ParityOptions& options, Diagnosis& diagnosis) {
  const bool is_wrong_function = judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape;
  if (is_wrong_function && experiment.source() != nullptr &&
      find_mistake(experiment, judgement, options.judge.colour_maps, diagnosis))
    return;
  if (judgement.stuck_at != nullptr) {
    diagnosis.culprit = experiment.function().label(*judgement.stuck_at);
    diagnosis.culprit_type = judgement.stuck_at->type;
    diagnosis.hints.push_back({Rule::kFrozenSize});
  }
  if (judgement.targets.empty()) return;
  const Traces traces(experiment, judgement);
  diagnosis.ops = traces.list_ops();
  add_placements(experiment, diagnosis.ops);
  if (is_wrong_function) {
    find_culprit(traces, diagnosis);
  } else if (judgement.kind == Kind::kOverflow || judgement.kind == Kind::kPrecision) {
    locate_rounding(traces, diagnosis);
  } else if (judgement.compression) {
    remedy_compression(traces, diagnosis);
  }
}

void diagnose(Experiment& experiment, const Trials& trials, const ParityOptions& options, Report& report) {
  const Judgement& judgement = trials.decisive;
  const bool wants_ops =
      judgement.kind != Kind::kNone || options.list_ops || (experiment.source() == nullptr && !trials.measures.data);
  const bool wants_cure = may_be_cured(experiment, judgement);
  if (judgement.kind == Kind::kPreprocessing || (!wants_ops && !wants_cure)) return;
  std::vector<const Judgement*> samples{&judgement};
  for (const Judgement& other : trials.others) {
    if (!other.targets.empty() && other.kind != Kind::kShape) samples.push_back(&other);
  }
  experiment.limit_time(options.time_limit);
  try {
    const auto obstacle = obstacle_to([&] {
      if (wants_ops) locate(experiment, judgement, options, report.diagnosis);
      if (wants_cure && !report.diagnosis.mistake) find_cure(experiment, samples, report.diagnosis);
    });
    if (obstacle) report.warnings.push_back({.rule = Rule::kDiagnosisCutShort, .causes = {*obstacle}});
  } catch (const OutOfTime&) {
    report.diagnosis.hints.push_back({Rule::kOutOfTime, {{"seconds", options.time_limit}}});
  }
}

// Requirements are on a set of samples, so those that are given or drawn become one.
Trials run_trials(Experiment& experiment, const Steps& inputs, const ParityOptions& options, ProgressText& text) {
  std::shared_ptr<Compression> compression;
  JudgeOptions judging = options.judge;
  judging.kept_compression = &compression;
  if (options.list_ops && options.data == nullptr) judging.frugal_above_elements = INT64_MAX;
  if (options.data != nullptr) {
    DataOptions reading = options.data_options;
    reading.on_sample = [&](int64_t count) { text.count_samples(count, options.data->size()); };
    Trials trials = judge_data(experiment, *options.data, inputs, judging, options.metrics, reading);
    text.end_samples();
    return trials;
  }
  if (judging.criteria.requirements.empty()) return judge_samples(experiment, inputs, judging, options.metrics);
  std::vector<DataSample> samples;
  if (!inputs.empty()) samples.push_back({"the inputs", inputs});
  for (Sample& sample : inputs.empty() ? draw_samples(experiment.function(), experiment.source(), experiment.seed())
                                       : std::vector<Sample>()) {
    if (sample.is_typical) samples.push_back({sample.description, std::move(sample.inputs)});
  }
  ListedData listed(std::move(samples));
  return judge_data(experiment, listed, {}, judging, options.metrics, {});
}

void apply_strictness(const ParityOptions& options, Report& report) {
  if (!options.strict || report.verdict != Verdict::kPass || report.warnings.empty()) return;
  report.verdict = Verdict::kFail;
  report.kind = Kind::kWarning;
  report.summary = {
      .rule = Rule::kStrict, .facts = {{"warnings", std::ssize(report.warnings)}}, .causes = {report.warnings[0]}};
}

void check_conversion(Experiment& experiment, const Steps& inputs, const ParityOptions& options, ProgressText& text,
                      Report& report) {
  const Trials trials = run_trials(experiment, inputs, options, text);
  const Judgement& judgement = trials.decisive;
  const bool fails = judgement.kind != Kind::kNone;
  const bool is_partial = trials.measures.is_partial;
  report.verdict = fails ? Verdict::kFail : is_partial ? Verdict::kError : Verdict::kPass;
  report.kind = judgement.kind;
  report.summary = report.verdict == Verdict::kError ? Finding{Rule::kInterrupted} : judgement.summary;
  report.diagnosis.hints = judgement.hints;
  if (experiment.source() != nullptr && !is_partial) report.warnings = capture_warnings(experiment, judgement);
  add_warnings(report.warnings, edge_warnings(experiment.function()));
  add_warnings(report.warnings, trials.warnings);
  add_refusals(*experiment.program(), report.warnings);
  if (experiment.precision_on_trial() == Precision::kAne) report.diagnosis.hints.push_back({Rule::kEstimated});
  if (report.verdict == Verdict::kPass && judgement.compression && trials.measures.samples == 1)
    report.warnings.push_back({Rule::kOneSample});
  report.trials = trials.count;
  report.inputs = judgement.inputs;
  report.outputs = judgement.outputs;
  report.measures = trials.measures;
  if (is_partial) return;

  if (options.oracle != nullptr && (fails || options.check_ops) && judgement.stuck_at == nullptr) {
    const Precision decisive = judgement.kind == Kind::kLogic ? Precision::kFp64 : experiment.precision_on_trial();
    if (!kernels_are_right(experiment, *options.oracle, decisive, report)) return;
  }
  apply_strictness(options, report);
  text.tell_verdict(report);
  if (options.on_verdict) options.on_verdict(report);
  diagnose(experiment, trials, options, report);
}

}  // namespace

void ParityOptions::use(TorchModule& torch) {
  oracle = torch.oracle();
  if (run.session.threads > 0) torch.set_threads(run.session.threads);
}

Report report_or_error(const std::function<Report()>& work) {
  Report report;
  const std::optional<Finding> obstacle = obstacle_to([&] { report = work(); });
  return obstacle ? Report{.summary = *obstacle} : report;
}

Report check_parity(const std::shared_ptr<const Program>& program, SourceModel* source, const Steps& inputs,
                    const ParityOptions& options) {
  Report result = report_or_error([&] {
    if (options.check_ops) require_oracle(options.oracle);
    const tuned::ThreadLimit threads(options.run.session.threads);
    ProgressText text(options.show);
    Experiment experiment(program, source, options.run, [&](Work work) {
      if (options.progress) options.progress(work);
      text.tell_work(work);
    });
    Report report{.source = source != nullptr ? "source" : "", .criteria = options.judge.criteria};
    if (source == nullptr && options.check_ops) {
      check_kernels_only(experiment, inputs, *options.oracle, report);
    } else {
      check_conversion(experiment, inputs, options, text, report);
    }
    return report;
  });
  if (result.verdict == Verdict::kError && source != nullptr && is_refusal(result.summary.rule))
    obstacle_to([&] {
      result.diagnosis.mistake = misnamed_inputs(program->function(options.run.plan.function), source->clues());
    });
  return result;
}

}  // namespace milrun::golden
