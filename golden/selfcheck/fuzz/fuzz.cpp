#include "golden/selfcheck/fuzz/fuzz.h"

#include <chrono>
#include <iomanip>

#include "golden/selfcheck/fuzz/generators.h"
#include "golden/selfcheck/op_check.h"
#include "runtime/ops/builder.h"
#include "runtime/ops/check.h"
#include "runtime/ops/registry.h"
#include "runtime/session/session.h"

namespace milrun::golden {
namespace {

DrawnOp generate(Draw draw) {
  static const Generators generators = [] {
    Generators all;
    // The math generators come last, since they offer one for every op of a family.
    for (const auto family :
         {tensor_generators, image_generators, weight_generators, control_generators, math_generators}) {
      all.merge(family());
    }
    return all;
  }();
  require(generators.contains(draw.def().name), "there is no generator for ", draw.def().name);
  generators.at(draw.def().name)(draw);
  if (draw.def().tuned && draw.chance(0.15)) append_followers(draw);
  return std::move(draw).finish();
}

// The runs of a lone op all have the same arguments, so the oracle is asked once for each working dtype.
class RememberingOracle final : public OpOracle {
 public:
  explicit RememberingOracle(OpOracle& oracle) : oracle_(oracle) {}

  bool knows(std::string_view op) const override { return oracle_.knows(op); }
  std::vector<Expectation> evaluate(const Call& call) override {
    if (call.function().operation_count > 1) return oracle_.evaluate(call);
    const auto [answer, is_new] = answers_.try_emplace(call.context().working_dtype(kFp32));
    if (is_new) answer->second = oracle_.evaluate(call);
    return answer->second;
  }

 private:
  OpOracle& oracle_;
  std::map<DType, std::vector<Expectation>> answers_;
};

// Nothing judges what an op says about open behaviour, but saying it must not crash.
class OpenBehaviourProbe final : public Observer {
  void after(Call& call) override {
    if (call.op().def->open_behaviour) call.op().def->open_behaviour(call);
  }
};

// IEEE 754 leaves open which of two NaNs a sum or product hands on.
bool same_bits(const NamedDatum& a, const NamedDatum& b) {
  if (!std::holds_alternative<Tensor>(a.datum) || identical(a.tensor(), b.tensor())) return true;
  const auto same = [](double x, double y) {
    return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
  };
  return is_float(a.tensor().dtype()) && a.tensor().dtype() == b.tensor().dtype() &&
         a.tensor().shape() == b.tensor().shape() &&
         std::ranges::equal(a.tensor().to_vector(), b.tensor().to_vector(), same);
}

// The passes apply only where nobody observes, so the oracle sees one run, and the other must equal it.
std::string problem_in_run(const std::shared_ptr<const Plan>& plan, const Features& inputs, OpOracle& oracle,
                           Observer* tamper) {
  OpCheck check(oracle);
  OpenBehaviourProbe probe;
  Observers observers{tamper, &check, &probe};
  const Features outputs = Session(plan, {.threads = 1}).run(inputs, &observers);
  if (!check.faults().empty()) {
    const KernelFault& fault = check.faults().front();
    return str(fault.op->type, " differs from libtorch in ", fault.result, ": ", fault.extent, "; ", fault.worst);
  }
  if (plan->options().kernels == KernelSet::kReference) return {};
  const auto agrees = [&](int threads) {
    return std::ranges::equal(outputs, Session(plan, {.threads = threads}).run(inputs), same_bits);
  };
  if (agrees(2)) return {};
  return agrees(1) ? "two threads give other bits than one" : "an unobserved run gives other bits than an observed one";
}

// Empty if there is none.
std::string problem_with(const DrawnOp& call, OpOracle& oracle, Observer* tamper) {
  std::string stage = "at load";
  try {
    const std::shared_ptr<const Program> program = checked_program(call.function);
    const bool is_tuned = std::ranges::any_of(program->functions[0].body.operations,
                                              [](const Operation& op) { return op.def->tuned != nullptr; });
    RememberingOracle remembering(oracle);
    for (const KernelSet kernels : {KernelSet::kReference, KernelSet::kTuned}) {
      if (kernels == KernelSet::kTuned && !is_tuned) break;
      for (const Precision precision : {Precision::kDeclared, Precision::kFp32, Precision::kFp64}) {
        stage.assign(name_of(kernels)).append(" kernels, precision ").append(name_of(precision));
        const auto plan = std::make_shared<const Plan>(
            program,
            PlanOptions{.precision = precision, .kernels = kernels, .weights = PlanOptions::Weights::kComputed});
        const std::string problem = problem_in_run(plan, call.inputs, remembering, tamper);
        if (!problem.empty()) return str(stage, ": ", problem);
      }
    }
  } catch (const std::exception& error) {
    return str(stage, ": ", error.what());
  }
  return {};
}

int64_t element_count(const DrawnOp& call) {
  int64_t count = 0;
  for (const NamedDatum& input : call.inputs) count += input.tensor().count();
  for (const Value& value : call.function.values) count += value.constant.defined() ? value.constant.count() : 0;
  return count;
}

// Lowers one decision at a time, for as long as that gives a simpler call that still fails. A smaller tensor may lack
// the element that was at fault, so each step is also tried with other elements.
DrawnOp shrink(const OpDef& def, DrawnOp call, const std::function<bool(const DrawnOp&)>& fails) {
  constexpr int kSeedsTried = 16;
  constexpr int64_t kCostOfCall = 500;  // In elements.
  int64_t effort_left = 5'000'000;
  const auto lower = [&](size_t position, int64_t decision) {
    Choices choices = call.choices;
    choices.decisions[position] = decision;
    for (int i = 0; i < kSeedsTried && effort_left > 0; ++i, ++choices.elements_seed) {
      DrawnOp simpler = generate(Draw(def, choices));
      effort_left -= kCostOfCall + element_count(simpler);
      if (element_count(simpler) > element_count(call)) return false;
      if (!fails(simpler)) continue;
      call = std::move(simpler);
      return true;
    }
    return false;
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t i = 0; i < call.choices.decisions.size(); ++i) {
      const int64_t now = call.choices.decisions[i];
      changed |= (now > 0 && lower(i, 0)) || (now > 1 && lower(i, now / 2)) || (now > 2 && lower(i, now - 1));
    }
  }
  return call;
}

std::string elements_text(const Tensor& tensor) {
  constexpr int64_t kMostShown = 24;
  if (tensor.dtype() == kString) return join(tensor.strings());
  std::vector<std::string> shown;
  for (int64_t i = 0; i < std::min(tensor.count(), kMostShown); ++i) {
    shown.push_back(str(std::setprecision(is_float(tensor.dtype()) ? 9 : 10), tensor.at(i)));
  }
  return join(shown) + (tensor.count() > kMostShown ? ", ..." : "");
}

std::string call_text(const DrawnOp& call) {
  std::string text;
  for_each_operation(call.function.body, [&](const Operation& op) {
    text += str("  ", op.results.empty() ? "" : call.function.label(op) + " = ", op.type, " (", op.opset, ")\n");
    for (const Argument& argument : op.arguments) {
      const Value& value = call.function[argument.value];
      const NamedDatum* input = find_feature(call.inputs, value.name);
      const Tensor& tensor = input != nullptr ? input->tensor() : value.constant;
      text += str("    ", argument.name, ": ", value.constant.defined() ? "const " : "");
      text += tensor.defined() ? str(Type{tensor.dtype(), tensor.shape()}, " = ", elements_text(tensor), "\n")
                               : str(value.name, "\n");
    }
  });
  return text;
}

std::vector<const OpDef*> chosen_ops(const std::vector<std::string>& names) {
  const std::vector<const OpDef*> all = deterministic_ops();
  std::vector<const OpDef*> chosen;
  for (const std::string& name : names) {
    chosen.push_back(find_op(name));
    require(std::ranges::count(all, chosen.back()) > 0, "'", name, "' is not a deterministic op; see docs/ops.md");
  }
  return names.empty() ? all : chosen;
}

}  // namespace

std::vector<const OpDef*> deterministic_ops() {
  std::vector<const OpDef*> ops;
  for (const OpFamily& family : op_families()) {
    for (const OpDef& def : family.ops) {
      if (OpCheck::can_judge(def)) ops.push_back(&def);
    }
  }
  return ops;
}

std::shared_ptr<const Program> checked_program(Function function) {
  if (function.body.outputs.empty()) {
    Operation& op = function.body.operations.back();
    for (const Type& type : infer_result_types(function, op)) {
      op.results.push_back(function.add_value({"result" + std::to_string(op.results.size()), type}));
    }
    function.body.outputs = op.results;
  }
  function.interface = plain_interface(function);
  check(function);
  auto program = std::make_shared<Program>();
  program->functions.push_back(std::move(function));
  return program;
}

DrawnOp generate_call(const OpDef& def, uint64_t seed) {
  for (const char letter : def.name) seed = derive_seed(seed, letter);
  return generate(Draw(def, seed));
}

int64_t fuzz(OpOracle& oracle, const FuzzOptions& options, const std::function<void(const FuzzFailure&)>& report) {
  const auto start = std::chrono::steady_clock::now();
  const auto has_time = [&] {
    return !options.seconds ||
           std::chrono::steady_clock::now() - start < std::chrono::duration<double>(*options.seconds);
  };
  const auto fails = [&](const DrawnOp& call) { return !problem_with(call, oracle, options.tamper).empty(); };
  std::vector<const OpDef*> ops = chosen_ops(options.only);
  int64_t calls = 0;
  for (uint64_t round = 0; !ops.empty(); ++round) {
    const uint64_t seed = round == 0 ? options.seed : derive_seed(options.seed, round);
    for (const OpDef*& def : ops) {
      if (calls == options.calls || !has_time()) return calls;
      ++calls;
      const DrawnOp call = generate_call(*def, seed);
      if (!fails(call)) continue;
      const DrawnOp small = shrink(*def, call, fails);
      report({std::string(def->name), seed, call_text(small), problem_with(small, oracle, options.tamper)});
      def = nullptr;
    }
    std::erase(ops, nullptr);
  }
  return calls;
}

std::string describe(const FuzzFailure& failure) {
  return str("FAIL ", failure.op, ", ", failure.problem, "\n", failure.call, "  rerun: milrun fuzz --only ", failure.op,
             " --seed ", failure.seed, " --calls 1\n");
}

}  // namespace milrun::golden
