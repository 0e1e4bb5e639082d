// The stages in order: samples, their results, the decision, the diagnosis.
#include "golden/parity.h"

#include "golden/fixes/fp32_fix.h"
#include "golden/fixes/losses.h"
#include "golden/lint/placement.h"
#include "golden/locate/culprit.h"
#include "golden/locate/mistakes.h"
#include "golden/report/check_report.h"
#include "golden/report/progress_text.h"
#include "golden/selfcheck/op_check.h"
#include "kernels/tuned/threads.h"

namespace milrun::golden {
namespace {

bool is_refusal(Rule rule) {
  return rule == Rule::kRefused || rule == Rule::kSourceRefusesInputs || rule == Rule::kSourceRefusesAllDrawn;
}

// Holds each op to the oracle. A disagreement is milrun's own fault, which is graver than any other.
SampleResult check_kernels(Experiment& experiment, OpOracle& oracle, Precision precision, Report& report) {
  OpCheck check(oracle);
  // The oracle knows nothing of the Neural Engine.
  experiment.run_every_op(Work::kCheckKernels, precision == Precision::kAne ? Precision::kDeclared : precision,
                          report.inputs, check);
  report.kernels = {check.compared(), check.skipped(), std::ssize(check.faults())};
  const KernelSet kernels = experiment.options().plan.kernels;
  const Facts facts{{"kernels", std::string(name_of(kernels))}};
  SampleResult result{.margin = Finding{Rule::kKernelsAgree, facts}, .compared = check.compared()};
  if (check.faults().empty()) return result;

  const KernelFault& fault = check.faults().front();
  result.findings = {Finding{Rule::kKernelFault, facts, fault.result}.with({{"type", fault.op->type}})};
  report.diagnosis = {.culprit = fault.result, .culprit_type = fault.op->type};
  for (const std::string& part : {fault.extent, fault.worst})
    report.diagnosis.hints.push_back({Rule::kKernelDifference, {{"message", part}}, fault.result});
  if (kernels == KernelSet::kTuned) report.diagnosis.hints.push_back({Rule::kTryReferenceKernels});
  return result;
}

void check_kernels_only(Experiment& experiment, const Steps& inputs, OpOracle& oracle, Report& report) {
  report.inputs = inputs.empty() ? Steps{draw_inputs(experiment.function(), experiment.seed())} : inputs;
  SampleResult result = check_kernels(experiment, oracle, experiment.precision_on_trial(), report);
  if (result.compared == 0) throw Undecided({Rule::kNothingCompared, {{"because", "no_deterministic_op"}}});
  result.provenance = Provenance::kInputs;
  result.depth = Depth::kFull;
  report.take(decide({&result, 1}, {}));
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

void locate(Experiment& experiment, const Judgement& judgement, const ParityOptions& options, Diagnosis& diagnosis) {
  const bool is_wrong_function = judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape;
  if (is_wrong_function && experiment.source() != nullptr &&
      find_mistake(experiment, judgement, options.judge.colour_maps, diagnosis))
    return;
  if (judgement.targets.empty()) return;
  const Traces traces(judgement);
  diagnosis.ops = traces.list_ops();
  add_placements(experiment, diagnosis.ops);
  if (is_wrong_function) {
    find_culprit(traces, diagnosis);
  } else if (judgement.kind == Kind::kOverflow || judgement.kind == Kind::kPrecision) {
    locate_rounding(traces, diagnosis);
  } else if (judgement.is_compressed) {
    locate_compression(traces, diagnosis);
  }
}

// Names the op in each `small_difference`. A pass has no other culprit.
void locate_difference(Trials& trials, Report& report) {
  const Judgement* furthest = trials.furthest();
  if (furthest == nullptr || furthest->differences.empty()) return;
  Judgement judgement = *furthest;
  Finding found = *std::ranges::find(judgement.findings, Rule::kSmallDifference, &Finding::rule);
  judgement.summary = found;
  judgement.kind = Kind::kLogic;
  judgement.outputs = judgement.differences;
  const Traces traces(judgement);
  Diagnosis diagnosis{.ops = traces.list_ops()};
  find_culprit(traces, diagnosis);
  found.op = diagnosis.culprit;
  if (const std::optional<SourceOp>& op = diagnosis.source_op)
    found = found.with({{"source_op", op->name}, {"module", diagnosis.module}, {"file", op->file}, {"line", op->line}});
  found.causes = diagnosis.hints;
  for (SampleResult& result : trials.results)
    std::ranges::replace_if(result.findings, [&](const Finding& each) { return each.rule == found.rule; }, found);
  report.take(decide(trials.results, report.criteria));
  if (report.verdict != Verdict::kPass && report.kind != Kind::kWarning) return;
  std::tie(report.diagnosis.culprit, report.diagnosis.culprit_type, report.diagnosis.module,
           report.diagnosis.source_op) =
      std::tie(diagnosis.culprit, diagnosis.culprit_type, diagnosis.module, diagnosis.source_op);
}

void blame_the_summarys_op(const Function& function, Report& report) {
  for_each_operation(function.body, [&](const Operation& op) {
    if (report.summary.op.empty() || function.label(op) != report.summary.op) return;
    report.diagnosis.culprit = report.summary.op;
    report.diagnosis.culprit_type = op.type;
    if (report.summary.rule == Rule::kCannotRunAtShape) report.diagnosis.hints.push_back({Rule::kFrozenSize});
  });
}

// `samples` begin with the decisive one.
void diagnose(Experiment& experiment, Trials& trials, std::vector<const Judgement*> samples,
              const ParityOptions& options, Report& report) {
  Judgement judgement = *samples[0];
  samples[0] = &judgement;
  // What the verdict has excused needs no explanation.
  if (judgement.kind != report.kind) judgement.kind = Kind::kNone;
  experiment.limit_time(options.time_limit);
  try {
    const auto obstacle = obstacle_to([&] {
      if (report.summary.rule == Rule::kRequirementMissed) {
        judgement = trials.judge_tightly(*report.decisive);
        report.outputs = judgement.outputs;
      }
      if (judgement.kind == Kind::kPreprocessing) return;
      if (judgement.kind != Kind::kNone || options.list_ops ||
          (experiment.source() == nullptr && !report.measures.data))
        locate(experiment, judgement, options, report.diagnosis);
      if (may_be_fixed_at_fp32(experiment, judgement) && !report.diagnosis.mistake)
        find_fp32_fix(samples, report.diagnosis);
      if (report.kind != Kind::kLogic && report.kind != Kind::kShape) locate_difference(trials, report);
    });
    if (obstacle) report.warnings.push_back({.rule = Rule::kDiagnosisCutShort, .causes = {*obstacle}});
  } catch (const OutOfTime&) {
    report.diagnosis.hints.push_back({Rule::kOutOfTime, {{"seconds", options.time_limit}}});
  }
}

void describe_sample(const SampleResult& result, const Judgement& judgement, Report& report) {
  report.inputs = judgement.inputs;
  report.outputs = judgement.outputs;
  if (judgement.reference && !report.source.empty()) report.constants = judgement.reference->tally();
  report.diagnosis.hints = judgement.hints;
  report.are_inputs_drawn = !is_users_own(result.provenance);
  if (report.are_inputs_drawn && report.is_of_one_sample && report.verdict != Verdict::kPass)
    report.diagnosis.hints.push_back({Rule::kFromDrawnInputs, {{"inputs", result.name}}});
  const bool is_over_budget =
      report.summary.has("budget") && report.summary.has("output") && report.verdict == Verdict::kFail;
  if (is_over_budget && !report.criteria.requirements.empty() && !report.summary.get<bool>("is_discrete") &&
      report.summary.get<bool>("is_finite") && report.kind != Kind::kOverflow)
    report.diagnosis.hints.push_back({Rule::kBudgetKept, {{"output", report.summary.get<std::string>("output")}}});
}

void check_conversion(Experiment& experiment, const Steps& inputs, const ParityOptions& options, ProgressText& text,
                      Report& report) {
  for (const Requirement& each : report.criteria.requirements)
    require_known(each, experiment.function(), options.judge.metrics);
  JudgeOptions judging = options.judge;
  if (options.list_ops && !options.trials.data.next) judging.frugal_above_elements = INT64_MAX;
  Trials trials(experiment, judging, options.trials);
  trials.run(inputs, [&](int64_t count) { text.count_samples(count, options.trials.data.size); });
  text.end_samples();
  report.take(decide(trials.results, report.criteria));
  // The report gives the figures of a full judgement, where they come cheaply.
  while (!report.measures.is_partial && report.decisive && !trials.is_large(*report.decisive) &&
         trials.deepen(*report.decisive))
    report.take(decide(trials.results, report.criteria));

  const std::vector<const Judgement*> samples = trials.judgements_for(report);
  if (!samples.empty()) describe_sample(trials.results[*report.decisive], *samples[0], report);
  if (experiment.precision_on_trial() == Precision::kAne) report.diagnosis.hints.push_back({Rule::kEstimated});
  const bool may_look_closer = !samples.empty() && !report.measures.is_partial && !options.trials.only_measures;
  if (may_look_closer && options.oracle != nullptr && (samples[0]->kind != Kind::kNone || options.check_ops) &&
      samples[0]->stuck_at == nullptr) {
    const Precision precision = samples[0]->kind == Kind::kLogic ? Precision::kFp64 : experiment.precision_on_trial();
    trials.results.push_back(check_kernels(experiment, *options.oracle, precision, report));
    report.take(decide(trials.results, report.criteria));
  }
  if (report.kind != Kind::kKernel) {
    text.tell_verdict(report);
    if (options.on_verdict) options.on_verdict(report);
    if (may_look_closer && report.verdict != Verdict::kError) diagnose(experiment, trials, samples, options, report);
    if (!report.diagnosis.mistake) blame_the_summarys_op(experiment.function(), report);
  }
  if (report.verdict == Verdict::kPass) report.device = device_needs(*experiment.program(), experiment.function());
  report.thumbnails = std::move(trials.thumbnails);
  report.results = std::move(trials.results);
}

}  // namespace

void ParityOptions::use(TorchModule& torch) {
  oracle = torch.oracle();
  if (run.session.threads > 0) torch.set_threads(run.session.threads);
}

Report report_or_error(const std::function<Report()>& work) {
  Report report;
  const std::optional<Finding> obstacle = obstacle_to([&] { report = work(); });
  return obstacle ? Report{decide(*obstacle)} : report;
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
    experiment.remember_source_in(options.source_memory);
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
