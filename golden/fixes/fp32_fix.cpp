#include "golden/fixes/fp32_fix.h"

#include <cmath>
#include <numeric>
#include <set>

#include "golden/coremltools_names.h"
#include "golden/fixes/op_patterns.h"
#include "golden/verdict/run_watch.h"
#include "golden/verdict/sum_watch.h"

namespace milrun::golden {
namespace {

// By position among the patterns.
using Choice = std::vector<bool>;

bool reads_infinite_constant(const Function& function, const Operation& op) {
  return !op.def->multiply_adds && std::ranges::any_of(op.arguments, [&](const Argument& argument) {
    return is_infinite_fp16(function[argument.value]);
  });
}

// `layers.3.norm` and `layers.4.norm` are `layers.*.norm`.
std::string like_modules(const std::string& module) {
  std::istringstream parts(module);
  Names words;
  for (std::string word; std::getline(parts, word, '.');)
    words.push_back(word.find_first_not_of("0123456789") == std::string::npos ? "*" : word);
  return join(words, ".");
}

// Keeps the ops whose rounding the rest of the program magnifies most. That is a property of the model, where the error
// of one set of ops on one sample is partly luck.
class FixSearch {
 public:
  FixSearch(std::span<const Judgement* const> samples, Diagnosis& diagnosis)
      : reference_(*samples[0]->reference),
        function_(reference_.experiment().function()),
        samples_(samples.first(std::min(samples.size(), policy::kMostFixSamples))),
        diagnosis_(diagnosis),
        patterns_(fp16_patterns(reference_.experiment())),
        profile_(function_),
        sums_(reference_.experiment()),
        criteria_(samples[0]->criteria) {}

  void search() {
    if (patterns_.empty()) return;
    bool is_fixable = run_ideal();
    needs_fp32_inputs_ = !is_fixable || needs_fp32_outputs_ || samples_[0]->summary.rule == Rule::kRoundedInput;
    if (needs_fp32_inputs_) is_fixable = run_ideal();
    if (!is_fixable) {
      if (samples_[0]->kind != Kind::kLogic) diagnosis_.hints.push_back({Rule::kConstantsNeedFp32});
      return;
    }
    best_ = needed_for_range();
    needed_ = ops_of(best_);
    work_ = std::accumulate(profile_.multiply_adds.begin(), profile_.multiply_adds.end(), 0.0);
    groups_.resize(2);
    for (size_t p = 0; p < patterns_.size(); ++p) {
      if (!best_[p]) groups_[patterns_[p].is_of_products() ? 1 : 0].patterns.push_back(p);
    }
    try {
      measure_groups();
    } catch (const OutOfTime&) {
      choose();
      throw;
    }
    choose();
  }

 private:
  struct Group {
    std::vector<size_t> patterns;
    double error = INFINITY;  // Of the outputs, if only these are at fp16.
  };

  OpSet ops_of(const Choice& choice) const {
    OpSet kept(function_.operation_count);
    for (size_t p = 0; p < patterns_.size(); ++p) {
      for (const Operation* op : patterns_[p].ops) kept[op->index] = kept[op->index] || choice[p];
    }
    return kept;
  }

  // Near ties are no fix's concern, nor is what compression loses.
  Steps run(const Judgement& sample, const OpSet& kept, double stretch = 1, Observers more = {}) {
    MixedPrecision mixed(reference_, kept, needs_fp32_inputs_, stretch);
    std::optional<NearTies> ties = sample.summary.has("scale_of") ? std::nullopt : sample.ties;
    Observers all{&mixed, ties ? &*ties : nullptr, &more};
    return reference_.run(Work::kFindFix, Precision::kFp32, sample.inputs, &all);
  }

  bool meets(const Judgement& sample, const Steps& outputs) const {
    for (size_t t = 0; t < sample.targets.size(); ++t) {
      const Target& target = sample.targets[t];
      Tensor value = target.in(outputs);
      const DType declared = function_[function_.body.outputs[target.output]].type.dtype;
      if (!needs_fp32_outputs_ && declared == kFp16) value = value.as(kFp16);
      const OutputReport output = compare_within_budget(target, value, criteria_);
      // Constants without an original may still turn a few ties.
      const int64_t before = sample.outputs[t].ties > 0 ? INT64_MAX : sample.outputs[t].differing;
      const bool by_ties = (target.is_discrete() || sample.outputs[t].ties > 0) && output.compared > 0 &&
                           are_few(output.differing, output.compared) && output.differing <= before / 4;
      if (!output.ok && !by_ties) return false;
    }
    return true;
  }

  // With every op kept, which also shows how large the values get. False if even that does not fix it.
  bool run_ideal() try {
    std::vector<Steps> outputs;
    for (const Judgement* sample : samples_)
      outputs.push_back(run(*sample, ops_of(Choice(patterns_.size(), true)), 1, {&profile_, &sums_}));
    const auto all_meet = [&] {
      return std::ranges::equal(samples_, outputs,
                                [&](const Judgement* each, const Steps& own) { return meets(*each, own); });
    };
    ideals_.clear();
    for (size_t s = 0; s < samples_.size(); ++s) {
      for (Target& target : ideals_.emplace_back(samples_[s]->targets)) {
        if (same_shape(target.in(outputs[s]).shape(), target.expected.shape())) target.expected = target.in(outputs[s]);
        target.expected_fp64 = {};
      }
    }
    needs_fp32_outputs_ = !all_meet();
    return all_meet();
  } catch (const Error&) {
    return false;
  }

  // For each op that must be kept whatever the outputs say, the smallest pattern that holds it.
  Choice needed_for_range() const {
    Choice needed(patterns_.size());
    std::vector<size_t> smallest_first(patterns_.size());
    std::iota(smallest_first.begin(), smallest_first.end(), 0);
    std::ranges::stable_sort(smallest_first, {}, [&](size_t p) { return patterns_[p].ops.size(); });
    OpSet is_covered(function_.operation_count);
    for (const size_t p : smallest_first) {
      needed[p] = std::ranges::any_of(patterns_[p].ops, [&](const Operation* op) {
        const bool is_too_large = profile_.peaks[op->index] > policy::kHighestFixedValue || sums_.is_near(*op);
        return !is_covered[op->index] &&
               (is_too_large || (samples_[0]->kind == Kind::kLogic && reads_infinite_constant(function_, *op)));
      });
      for (const Operation* op : patterns_[p].ops) is_covered[op->index] = is_covered[op->index] || needed[p];
    }
    return needed;
  }

  void measure(Group& group) try {
    Choice own(patterns_.size());
    for (const size_t p : group.patterns) own[p] = true;
    OpSet kept = ops_of(own);
    for (size_t op = 0; op < kept.size(); ++op) kept[op] = !kept[op] || needed_[op];
    double error = 0;
    // The worst sample has to do for a large program.
    const bool is_large =
        policy::kMostFixRuns * work_ * static_cast<double>(samples_.size()) > policy::kMostFixMultiplyAdds;
    ++runs_;
    for (size_t s = 0; s < (is_large ? 1 : samples_.size()) && !group.patterns.empty(); ++s) {
      const Steps outputs = run(*samples_[s], kept);
      for (const Target& target : ideals_[s]) {
        const double share = error_share(target, target.in(outputs));
        const bool counts = criteria_.has_budget_for(target.name) || !std::isfinite(share);
        if (counts) error = std::max(error, target.is_discrete() && share > 0 ? INFINITY : share);
      }
    }
    group.error = error;
  } catch (const Error&) {
    group.error = INFINITY;  // Rounding changed a size or an index.
  }

  bool may_be_lucky() const { return criteria_.ignores(Rule::kFixByChance); }
  double aim() const { return (may_be_lucky() ? 1 : policy::kFixShareOfBudget) * criteria_.budget; }

  // The errors of different ops add up as independent ones do.
  static double squares_of(std::span<const Group> groups) {
    return std::transform_reduce(groups.begin(), groups.end(), 0.0, std::plus(),
                                 [](const Group& each) { return each.error * each.error; });
  }

  // Halves the costliest group that would have to be kept, until what is left in groups is within the aim.
  void measure_groups() {
    for (Group& group : groups_) measure(group);
    while (runs_ <
           std::clamp<double>(policy::kMostFixMultiplyAdds / work_, policy::kMostFixRuns / 2.0, policy::kMostFixRuns)) {
      const auto whole = std::ranges::partition(groups_, [](const Group& each) { return each.patterns.size() <= 1; });
      if (squares_of(whole) <= aim() * aim() / 2) return;
      Group& worst = *std::ranges::max_element(
          whole, {}, [&](const Group& each) { return std::pow(std::min(each.error, aim()), 2) * cost_of(each); });
      const auto middle = worst.patterns.begin() + std::ssize(worst.patterns) / 2;
      std::array<Group, 2> halves{{{{worst.patterns.begin(), middle}}, {{middle, worst.patterns.end()}}}};
      measure(halves[0]);
      // The other half has what one that hardly counts leaves.
      halves[1].error = worst.error;
      if (halves[0].error > std::min(worst.error, aim()) / 4) measure(halves[1]);
      worst = halves[0];
      groups_.push_back(halves[1]);
    }
  }

  // As a share of the program. Products are what costs speed.
  double cost_of(const Group& group) const {
    double cost = 0;
    for (const size_t p : group.patterns) {
      for (const Operation* op : patterns_[p].ops)
        cost += times_over(profile_.multiply_adds[op->index], work_) + 0.1 / function_.operation_count;
    }
    return cost;
  }

  // With fp16's own grid, and with others that give errors of the same size.
  bool holds() try {
    const OpSet kept = ops_of(best_);
    const auto holds_on = [&](const Judgement* sample) { return meets(*sample, run(*sample, kept)); };
    const auto holds_with = [&](double stretch) { return meets(*samples_[0], run(*samples_[0], kept, stretch)); };
    return std::ranges::count(kept, true) > 0 && std::ranges::all_of(samples_, holds_on) &&
           (may_be_lucky() || std::ranges::all_of(policy::kFixStretches, holds_with));
  } catch (const Error&) {
    return false;
  }

  // No fix is offered unchecked, however late it is.
  void choose() {
    reference_.experiment().limit_time(INFINITY);
    std::erase_if(groups_, [](const Group& each) { return each.patterns.empty(); });
    std::ranges::stable_sort(groups_, std::greater(),
                             [&](const Group& each) { return each.error * each.error / cost_of(each); });
    std::span<const Group> rest = groups_;
    const auto keep_next = [&] {
      for (const size_t p : rest.front().patterns) best_[p] = true;
      rest = rest.subspan(1);
    };
    while (squares_of(rest) > aim() * aim()) keep_next();
    for (size_t more = 1; !holds() && !rest.empty(); more *= 2) {
      for (size_t i = 0; i < more && !rest.empty(); ++i) keep_next();
    }
    if (rest.empty() && groups_.size() > 1 && !may_be_lucky()) diagnosis_.hints.push_back({Rule::kFixByChance});
    offer_best();
  }

  void offer_best() {
    const OpSet kept = ops_of(best_);
    std::set<std::string> inputs;
    Names labels;
    double kept_work = 0;
    for_each_operation(function_.body, [&](const Operation& op) {
      if (kept[op.index]) labels.push_back(function_.label(op));
      for (const Argument& argument : op.arguments) {
        const NamedDatum* input = find_feature(samples_[0]->inputs[0], function_[argument.value].name);
        const bool is_rounded = input != nullptr && input->tensor().dtype() != function_[argument.value].type.dtype;
        if (needs_fp32_inputs_ && is_rounded && (kept[op.index] || is_inserted_cast(function_, op)))
          inputs.insert(input->name);
      }
      kept_work += kept[op.index] ? profile_.multiply_adds[op.index] : 0;
    });
    if (!inputs.empty())
      diagnosis_.hints.push_back({Rule::kNeedsFp32Inputs, {{"inputs", Names(inputs.begin(), inputs.end())}}});
    if (needs_fp32_outputs_) diagnosis_.hints.push_back({Rule::kNeedsFp32Outputs});
    const std::set<std::string> is_kept(labels.begin(), labels.end());
    Names modules;
    for (const OpReport& op : diagnosis_.ops) {
      if (!op.module.empty() && is_kept.contains(op.name) && std::ranges::count(modules, like_modules(op.module)) == 0)
        modules.push_back(like_modules(op.module));
    }
    diagnosis_.fp32_fix = Finding{Rule::kKeepAtFp32,
                                  {{"ops", labels},
                                   {"modules", modules},
                                   {"samples", std::ssize(samples_)},
                                   {"multiply_adds_at_fp16", 1 - times_over(kept_work, work_)}}}
                              .with(pattern_facts(function_, patterns_, best_));
  }

  Reference& reference_;
  const Function& function_;
  std::span<const Judgement* const> samples_;
  Diagnosis& diagnosis_;
  std::vector<OpPattern> patterns_;
  OpProfile profile_;
  SumWatch sums_;
  Criteria criteria_;
  std::vector<std::vector<Target>> ideals_;  // By sample: what it gives with every op kept.
  std::vector<Group> groups_;
  double work_ = 0;
  bool needs_fp32_inputs_ = false;
  bool needs_fp32_outputs_ = false;
  OpSet needed_;
  Choice best_;
  int runs_ = 0;
};

}  // namespace

bool may_be_fixed_at_fp32(const Experiment& experiment, const Judgement& judgement) {
  if (experiment.precision_on_trial() != Precision::kDeclared || judgement.targets.empty()) return false;
  if (judgement.kind == Kind::kNone) return hides_overflow(judgement.findings);
  if (judgement.kind != Kind::kLogic) return judgement.kind == Kind::kOverflow || judgement.kind == Kind::kPrecision;
  bool found = false;
  for_each_operation(experiment.function().body,
                     [&](const Operation& op) { found = found || reads_infinite_constant(experiment.function(), op); });
  const auto is_finite = [](const OutputReport& output) { return std::isfinite(output.max_abs_error); };
  return found && !std::ranges::all_of(judgement.outputs, is_finite);
}

void find_fp32_fix(std::span<const Judgement* const> samples, Diagnosis& diagnosis) {
  FixSearch(samples, diagnosis).search();
}

}  // namespace milrun::golden
