// The four stages in order: experiment, verdict, diagnosis, report.
#include "golden/parity.h"

#include "golden/experiment/samples.h"
#include "golden/lint/edges.h"
#include "golden/locate/culprit.h"
#include "golden/locate/mistakes.h"
#include "golden/remedy/remedy.h"
#include "golden/selfcheck/op_check.h"
#include "golden/verdict/trials.h"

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
  experiment.run_every_op(Work::kCheckKernels, precision, report.inputs, check);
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

void diagnose(Experiment& experiment, const Judgement& judgement, const ParityOptions& options, Diagnosis& diagnosis) {
  const bool is_wrong_function = judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape;
  if (judgement.kind == Kind::kPreprocessing) return;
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
  switch (judgement.kind) {
    case Kind::kShape:
    case Kind::kLogic:
      return find_culprit(traces, diagnosis);
    case Kind::kOverflow:
    case Kind::kPrecision:
      return remedy_rounding(traces, judgement, diagnosis);
    case Kind::kCompression:
      return remedy_compression(traces, diagnosis);
    default:
      return;
  }
}

void check_conversion(Experiment& experiment, const Steps& inputs, const ParityOptions& options, Report& report) {
  JudgeOptions judging = options.judge;
  if (options.list_ops) judging.frugal_above_elements = INT64_MAX;
  const Trials trials = judge_samples(experiment, inputs, judging);
  const Judgement& judgement = trials.decisive;
  const bool fails = judgement.kind != Kind::kNone;
  report.verdict = fails ? Verdict::kFail : Verdict::kPass;
  report.kind = judgement.kind;
  report.summary = judgement.summary;
  report.diagnosis.hints = judgement.hints;
  if (experiment.source() != nullptr) report.warnings = capture_warnings(experiment, judgement);
  add_warnings(report.warnings, edge_warnings(experiment.function()));
  add_warnings(report.warnings, trials.warnings);
  report.trials = trials.count;
  report.inputs = judgement.inputs;
  report.outputs = judgement.outputs;

  if (options.oracle != nullptr && (fails || options.check_ops) && judgement.stuck_at == nullptr) {
    const Precision decisive = judgement.kind == Kind::kLogic ? Precision::kFp64 : experiment.precision_on_trial();
    if (!kernels_are_right(experiment, *options.oracle, decisive, report)) return;
  }
  if (!fails && experiment.source() != nullptr && !options.list_ops) return;
  if (const auto obstacle = obstacle_to([&] { diagnose(experiment, judgement, options, report.diagnosis); }))
    report.warnings.push_back({.rule = Rule::kDiagnosisCutShort, .causes = {*obstacle}});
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
    Experiment experiment(program, source, options.run, options.progress);
    Report report{.source = source != nullptr ? "source" : "", .criteria = options.judge.criteria};
    if (source == nullptr && options.check_ops) {
      check_kernels_only(experiment, inputs, *options.oracle, report);
    } else {
      check_conversion(experiment, inputs, options, report);
    }
    return report;
  });
  if (result.verdict == Verdict::kError && source != nullptr && is_refusal(result.summary.rule))
    obstacle_to([&] {
      result.diagnosis.mistake = misnamed_inputs(program->function(options.run.plan.function), source->clues());
    });
  if (options.strict && result.verdict == Verdict::kPass && !result.warnings.empty()) {
    result.verdict = Verdict::kFail;
    result.kind = Kind::kWarning;
    result.summary = {
        .rule = Rule::kStrict, .facts = {{"warnings", std::ssize(result.warnings)}}, .causes = {result.warnings[0]}};
  }
  return result;
}

}  // namespace milrun::golden
