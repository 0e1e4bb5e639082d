#include "golden/remedy/cure.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "golden/coremltools_names.h"
#include "golden/remedy/op_patterns.h"
#include "golden/verdict/sum_watch.h"

namespace milrun::golden {
namespace {

// By position among the patterns.
using Choice = std::vector<bool>;

bool reads_infinite_constant(const Function& function, const Operation& op) {
  return !op.def->multiply_adds && std::ranges::any_of(op.arguments, [&](const Argument& argument) {
    return is_infinite_fp16(function[argument.value].constant);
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

class CureSearch {
 public:
  CureSearch(Experiment& experiment, std::span<const Judgement* const> samples, Diagnosis& diagnosis)
      : experiment_(experiment),
        function_(experiment.function()),
        samples_(samples.first(std::min(samples.size(), policy::kMostCureSamples))),
        diagnosis_(diagnosis),
        patterns_(fp16_patterns(experiment)),
        profile_(function_),
        sums_(experiment),
        undoing_(samples[0]->compression.get()),
        goal_(samples[0]->criteria),
        checkpoint_(Precision::kFp32, samples[0]->inputs) {}

  void search() {
    if (patterns_.empty()) return;
    const Choice all(patterns_.size(), true);
    bool is_curable = set_goal(all);
    needs_fp32_inputs_ = !is_curable || needs_fp32_outputs_ || samples_[0]->summary.rule == Rule::kRoundedInput;
    if (needs_fp32_inputs_) is_curable = set_goal(all);
    if (!is_curable) {
      if (samples_[0]->kind != Kind::kLogic) diagnosis_.hints.push_back({Rule::kConstantsNeedFp32});
      return;
    }
    best_ = all;
    needed_ = needed_for_range();
    std::vector<size_t> products;
    std::vector<size_t> others;
    for (const size_t p : by_promise()) (patterns_[p].is_of_products() ? products : others).push_back(p);
    try {
      if (!try_to_adopt(needed_)) keep_fewest(products, others);
    } catch (const OutOfTime&) {
      finish(others, products);
      throw;
    }
    finish(others, products);
  }

 private:
  OpSet ops_of(const Choice& choice) const {
    OpSet kept(function_.operation_count);
    for (size_t p = 0; p < patterns_.size(); ++p) {
      for (const Operation* op : patterns_[p].ops) kept[op->index] = kept[op->index] || choice[p];
    }
    return kept;
  }

  // A few whole numbers may still differ through near ties.
  bool meets(const Criteria& goal, const Judgement& sample, const Steps& outputs) const {
    for (size_t t = 0; t < sample.targets.size(); ++t) {
      const Target& target = sample.targets[t];
      Tensor value = target.in(outputs);
      const DType declared = function_[function_.body.outputs[target.output]].type.dtype;
      if (!needs_fp32_outputs_ && declared == kFp16) value = value.as(kFp16);
      const OutputReport output = compare_within_budget(target, value, goal);
      const int64_t before = sample.outputs[t].ties > 0 ? INT64_MAX : sample.outputs[t].differing;
      const bool by_ties = (target.is_discrete() || sample.outputs[t].ties > 0) && output.compared > 0 &&
                           are_few(output.differing, output.compared) && output.differing <= before / 4;
      if (!output.ok && !by_ties) return false;
    }
    return true;
  }

  // With every op kept, which also shows how large the values get. False if even that does not cure it.
  bool set_goal(const Choice& all) {
    MixedPrecision mixed(experiment_, ops_of(all), needs_fp32_inputs_);
    std::vector<Steps> outputs;
    try {
      for (const Judgement* sample : samples_)
        outputs.push_back(
            experiment_.run(Work::kFindCure, Precision::kFp32, sample->inputs, {undoing_, &mixed, &profile_, &sums_}));
    } catch (const Error&) {
      return false;
    }
    const auto all_meet = [&](const Criteria& goal) {
      return std::ranges::equal(
          samples_, outputs, [&](const Judgement* sample, const Steps& steps) { return meets(goal, *sample, steps); });
    };
    needs_fp32_outputs_ = !all_meet(goal_);
    if (!all_meet(goal_)) return false;
    // As much room as the stored constants leave.
    for (const double share : {policy::kCureShareOfBudget, policy::kCostlyCureShareOfBudget}) {
      Criteria tighter = goal_;
      tighter.budget *= share;
      if (!all_meet(tighter)) continue;
      goal_ = tighter;
      break;
    }
    return true;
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
        const bool is_too_large = profile_.peaks[op->index] > policy::kHighestCuredValue || sums_.is_near(*op);
        return !is_covered[op->index] &&
               (is_too_large || (samples_[0]->kind == Kind::kLogic && reads_infinite_constant(function_, *op)));
      });
      for (const Operation* op : patterns_[p].ops) is_covered[op->index] = is_covered[op->index] || needed[p];
    }
    return needed;
  }

  // The patterns that are not needed anyway, the nearest to the culprit first.
  std::vector<size_t> by_promise() const {
    int culprit = 0;
    for_each_operation(function_.body, [&](const Operation& op) {
      culprit = function_.label(op) == diagnosis_.culprit ? op.index : culprit;
    });
    const auto distance_of = [&](size_t p) {
      int nearest = function_.operation_count;
      // An error comes from the ops before the one at which it shows.
      for (const Operation* op : patterns_[p].ops)
        nearest = std::min(nearest, op->index <= culprit ? culprit - op->index : 2 * (op->index - culprit));
      return nearest;
    };
    std::vector<size_t> order;
    for (size_t p = 0; p < patterns_.size(); ++p) {
      if (!needed_[p]) order.push_back(p);
    }
    std::ranges::stable_sort(order, {}, distance_of);
    return order;
  }

  Choice without(std::span<const size_t> dropped) const {
    Choice choice = best_;
    for (const size_t p : dropped) choice[p] = false;
    return choice;
  }

  bool has_runs_left() const {
    const double work = std::accumulate(profile_.multiply_adds.begin(), profile_.multiply_adds.end(), 0.0);
    return runs_ < policy::kMostCureRuns && runs_ * work < policy::kMostCureMultiplyAdds;
  }

  // Products are what costs speed, so all else is kept while those are chosen.
  void keep_fewest(const std::vector<size_t>& products, const std::vector<size_t>& others) {
    if (!try_to_adopt(without(products))) {
      goal_.budget = std::max(goal_.budget, policy::kCostlyCureShareOfBudget * samples_[0]->criteria.budget);
      if (!try_to_adopt(without(products))) drop_runs_of(products);
    }
    runs_ = 0;
    keep_fewest_of(others);
    // Between ops at fp16, a product may no longer make a difference.
    runs_ = 0;
    for (const size_t& p : products) {
      if (best_[p] && has_runs_left()) try_to_adopt(without({&p, 1}));
    }
  }

  // As few of the leading ones as will do, and then fewer.
  void keep_fewest_of(std::vector<size_t> order) {
    for (size_t count = 0; count < order.size() && has_runs_left(); count = std::max<size_t>(1, 2 * count)) {
      if (!try_to_adopt(without(std::span(order).subspan(count)))) continue;
      order.resize(count);
    }
    drop_runs_of(std::move(order));
  }

  // Ever shorter runs, in the program's order, so that each try resumes from where the last one did.
  void drop_runs_of(std::vector<size_t> order) {
    std::ranges::sort(order);
    for (size_t size = std::bit_floor(order.size() / 2); size > 0; size /= 2) {
      for (size_t first = 0; first < order.size() && order.size() > size && has_runs_left();) {
        const size_t count = std::min(size, order.size() - first);
        if (try_to_adopt(without(std::span(order).subspan(first, count)))) {
          order.erase(order.begin() + first, order.begin() + first + count);
        } else {
          first += count;
        }
      }
    }
  }

  bool holds_by_other_roundings(const Choice& choice) const try {
    return std::ranges::all_of(policy::kCureStretches, [&](double stretch) {
      MixedPrecision mixed(experiment_, ops_of(choice), needs_fp32_inputs_, stretch);
      const Judgement& worst = *samples_[0];
      return meets(worst.criteria, worst,
                   experiment_.run(Work::kFindCure, Precision::kFp32, worst.inputs, {undoing_, &mixed}));
    });
  } catch (const Error&) {
    return false;
  }

  // Ops other than products cost little, so all of them are kept if that makes the cure hold, and then ever more
  // products, from the first on, whose errors all others magnify. No cure is offered unchecked, however late it is.
  void finish(std::span<const size_t> others, std::vector<size_t> products) {
    experiment_.limit_time(INFINITY);
    std::ranges::sort(products);
    bool lasts = holds_by_other_roundings(best_);
    Choice wider = best_;
    for (const size_t p : others) wider[p] = true;
    for (size_t count = 0; !lasts && count < std::max<size_t>(products.size(), 1); count = 2 * count + 1) {
      for (const size_t p : std::span(products).first(count)) wider[p] = true;
      lasts = holds_by_other_roundings(wider) && try_to_adopt(wider);
    }
    if (!lasts) diagnosis_.hints.push_back({Rule::kCureByChance});
    if (lasts || goal_.ignores(Rule::kCureByChance)) offer_best();
  }

  // The run of the first sample under the best cure, before the first op that `kept` treats otherwise.
  const Checkpoint& checkpoint_for(const OpSet& kept) {
    const OpSet best = ops_of(best_);
    const auto changed = std::ranges::mismatch(kept, best).in1 - kept.begin();
    const std::vector<Operation>& ops = function_.body.operations;
    const auto after = std::ranges::upper_bound(ops, changed, {}, &Operation::index) - ops.begin();
    const Position wanted{0, static_cast<size_t>(std::max<int64_t>(after - 1, 0))};
    if (wanted < checkpoint_.position()) checkpoint_ = {Precision::kFp32, samples_[0]->inputs};
    MixedPrecision mixed(experiment_, best, needs_fp32_inputs_);
    experiment_.advance(Work::kFindCure, checkpoint_, wanted, {undoing_, &mixed});
    return checkpoint_;
  }

  bool try_to_adopt(const Choice& choice) try {
    const OpSet kept = ops_of(choice);
    if (std::ranges::count(kept, true) == 0) return false;
    if (kept != ops_of(best_)) {
      ++runs_;
      MixedPrecision mixed(experiment_, kept, needs_fp32_inputs_);
      for (const Judgement* sample : samples_) {
        Checkpoint from = sample == samples_[0] ? checkpoint_for(kept) : Checkpoint(Precision::kFp32, sample->inputs);
        if (!meets(goal_, *sample, experiment_.finish(Work::kFindCure, std::move(from), {undoing_, &mixed})))
          return false;
      }
    }
    best_ = choice;
    return true;
  } catch (const Error&) {
    checkpoint_ = {Precision::kFp32, samples_[0]->inputs};
    return false;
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
    const double work = std::accumulate(profile_.multiply_adds.begin(), profile_.multiply_adds.end(), 0.0);
    diagnosis_.cure = Finding{Rule::kKeepAtFp32,
                              {{"ops", labels},
                               {"modules", modules},
                               {"samples", std::ssize(samples_)},
                               {"multiply_adds_at_fp16", 1 - times_over(kept_work, work)}}}
                          .with(pattern_facts(function_, patterns_, best_));
  }

  Experiment& experiment_;
  const Function& function_;
  std::span<const Judgement* const> samples_;
  Diagnosis& diagnosis_;
  std::vector<OpPattern> patterns_;
  OpProfile profile_;
  SumWatch sums_;
  Compression* undoing_;  // A cure does not answer for what compression loses.
  Criteria goal_;
  bool needs_fp32_inputs_ = false;
  bool needs_fp32_outputs_ = false;
  Choice needed_;
  Choice best_;
  Checkpoint checkpoint_;
  int runs_ = 0;
};

}  // namespace

bool may_be_cured(const Experiment& experiment, const Judgement& judgement) {
  if (experiment.precision_on_trial() != Precision::kDeclared || judgement.targets.empty()) return false;
  if (judgement.kind == Kind::kNone) return hides_overflow(judgement.findings);
  if (judgement.kind != Kind::kLogic) return judgement.kind == Kind::kOverflow || judgement.kind == Kind::kPrecision;
  bool found = false;
  for_each_operation(experiment.function().body,
                     [&](const Operation& op) { found = found || reads_infinite_constant(experiment.function(), op); });
  const auto is_finite = [](const OutputReport& output) { return std::isfinite(output.max_abs_error); };
  return found && !std::ranges::all_of(judgement.outputs, is_finite);
}

void find_cure(Experiment& experiment, std::span<const Judgement* const> samples, Diagnosis& diagnosis) {
  CureSearch(experiment, samples, diagnosis).search();
}

}  // namespace milrun::golden
