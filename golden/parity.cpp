#include "golden/parity.h"

#include "golden/locate/diagnosis.h"
#include "golden/op_check.h"
#include "golden/trials.h"
#include "golden/verdict.h"
#include "golden/wording.h"

namespace milrun::golden {
namespace {

void add_warnings(Report& report, const std::vector<Warning>& warnings) {
  for (const Warning& warning : warnings) {
    const auto is_same = [&](const Warning& other) {
      return other.op == warning.op && (!other.op.empty() || other.message == warning.message);
    };
    if (std::ranges::none_of(report.warnings, is_same)) report.warnings.push_back(warning);
  }
}

// For a source that refuses every drawn set, as when its inputs' shapes must agree in a way that the model does not
// say.
Judgement judge_examples(Subject& subject, SourceModel* source, std::string_view refusal, Report& report) {
  const std::vector<Feature>& features = subject.function().interface.inputs;
  const std::vector<Tensor> examples = source != nullptr ? source->example_inputs() : std::vector<Tensor>();
  require(examples.size() == features.size() && !examples.empty(),
          "no drawn inputs could be judged; give some with --inputs. ", refusal);
  Features inputs;
  for (size_t i = 0; i < features.size(); ++i) inputs.push_back({features[i].name, examples[i]});
  report.trials = 1;
  report.warnings = {{"", "the source refuses all drawn inputs, so only those that it was traced with were tried"}};
  return judge(subject, source, {inputs});
}

// The judgement that decides: the first failure, or else the first pass.
Judgement judge_trials(Subject& subject, SourceModel* source, Report& report) {
  std::optional<Judgement> first_pass;
  std::optional<SourceRefusal> refusal;
  for (const Trial& trial : draw_trials(subject.function(), source, subject.options().seed)) {
    Judgement judgement;
    try {
      judgement = judge(subject, source, trial.inputs);
    } catch (const SourceRefusal& error) {
      add_warnings(report, {{"", str("the source refuses ", trial.description, ", so they were not tried")}});
      if (!refusal) refusal.emplace(error);
      continue;
    }
    ++report.trials;
    const bool is_wrong_function =
        source != nullptr && (judgement.kind == Kind::kLogic || judgement.kind == Kind::kShape);
    if (is_wrong_function || (trial.is_typical && judgement.kind != Kind::kNone)) {
      report.hints.push_back(str("this came from drawn inputs: ", trial.description));
      return judgement;
    }
    add_warnings(report, judgement.warnings);
    if (judgement.kind != Kind::kNone) {
      add_warnings(report,
                   {{"", str("with ", trial.description, ", which the model may never meet, ", judgement.summary)}});
    } else if (!first_pass) {
      first_pass = std::move(judgement);
    }
  }
  if (!first_pass) return judge_examples(subject, source, refusal ? refusal->what() : "", report);
  first_pass->summary += str("; ", counted(report.trials, "set"), " of drawn inputs");
  return std::move(*first_pass);
}

// Holds each op to the oracle. A disagreement is milrun's own fault, and overrides whatever else the report says.
bool kernels_are_right(Subject& subject, const Steps& inputs, Precision precision, Report& report) {
  subject.announce("checking each op against libtorch");
  subject.make_room();
  PlanOptions plan = subject.options().plan;
  plan.precision = precision;
  plan.weights = PlanOptions::Weights::kComputed;
  Session session(std::make_shared<const Plan>(subject.program(), plan),
                  {subject.options().threads, subject.options().seed, /*runs_once=*/inputs.size() == 1});
  OpCheck check(*subject.options().oracle);
  for (const Features& step : inputs) session.run(step, &check);
  report.kernels = {check.compared(), check.skipped(), std::ssize(check.faults())};
  if (check.faults().empty()) return true;

  const KernelFault& fault = check.faults().front();
  report.verdict = Verdict::kFail;
  report.kind = Kind::kKernel;
  report.summary = str("milrun's own ", name_of(plan.kernels), " kernel for ", fault.op->type,
                       " disagrees with libtorch on the same arguments. This is a bug in milrun, not in the model");
  report.culprit = fault.result;
  report.culprit_type = fault.op->type;
  report.hints = {fault.extent, fault.worst};
  if (plan.kernels == KernelSet::kTuned) report.hints.emplace_back("--kernels reference may get round it");
  return false;
}

void check_kernels_only(Subject& subject, const Steps& inputs, Report& report) {
  report.inputs = inputs.empty() ? Steps{draw_inputs(subject.function(), subject.options().seed)} : inputs;
  report.trials = 1;
  if (!kernels_are_right(subject, report.inputs, subject.options().plan.precision, report)) return;
  require(report.kernels->compared > 0, "nothing was compared: the model has no deterministic op");
  report.verdict = Verdict::kPass;
  report.summary =
      str("milrun's ", name_of(subject.options().plan.kernels), " kernels agree with libtorch on every op");
}

void check_conversion(Subject& subject, SourceModel* source, const Steps& inputs, Report& report) {
  const ParityOptions& options = subject.options();
  report.trials = inputs.empty() ? 0 : 1;
  const Judgement judgement = inputs.empty() ? judge_trials(subject, source, report) : judge(subject, source, inputs);
  const bool fails = judgement.kind != Kind::kNone;
  report.verdict = fails ? Verdict::kFail : Verdict::kPass;
  report.kind = judgement.kind;
  report.summary = judgement.summary;
  report.inputs = judgement.inputs;
  report.outputs = judgement.outputs;
  add_warnings(report, judgement.warnings);

  if (options.oracle != nullptr && (fails || options.check_ops) && judgement.stuck_at == nullptr) {
    const Precision decisive = judgement.kind == Kind::kLogic ? Precision::kFp64 : options.plan.precision;
    if (!kernels_are_right(subject, judgement.inputs, decisive, report)) return;
  }
  if (fails || source == nullptr || options.list_ops) diagnose(subject, source, judgement, report);
}

}  // namespace

Report check_parity(std::shared_ptr<const Program> program, SourceModel* source, const Steps& inputs,
                    const ParityOptions& options) try {
  require(!options.check_ops || options.oracle != nullptr, "checking each op needs libtorch");
  Subject subject(std::move(program), options);
  Report report{.source = source != nullptr ? "source" : "",
                .budget = options.budget,
                .by_tolerance = options.tolerance.has_value()};
  if (source == nullptr && options.check_ops) {
    check_kernels_only(subject, inputs, report);
  } else {
    check_conversion(subject, source, inputs, report);
  }
  return report;
} catch (const Error& error) {
  return error_report(error.what());
}

Report error_report(std::string message) { return {.verdict = Verdict::kError, .summary = std::move(message)}; }

}  // namespace milrun::golden
