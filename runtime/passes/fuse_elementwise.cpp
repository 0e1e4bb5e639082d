#include <utility>

#include "runtime/ops/tuned/elementwise.h"
#include "runtime/passes/passes.h"

namespace milrun {
namespace {

// Below this length, a call for each repeat of an operand costs more than a pass of its own.
constexpr int64_t kShortestPeriod = 16;

// See `Stage::period`. Nothing if the operand repeats in another way.
std::optional<int64_t> period_of(const Shape& operand, const Shape& result) {
  if (operand.is_static() && operand.count() == 1) return 1;
  if (operand == result) return 0;
  const auto varies = std::ranges::find_if(operand, [](int64_t size) { return size != 1; });
  const bool is_tail = std::equal(varies, operand.end(), result.begin() + (varies - operand.begin()));
  return is_tail && operand.is_static() && operand.count() >= kShortestPeriod ? std::optional(operand.count())
                                                                              : std::nullopt;
}

// Elementwise ops that follow one another, and together are all that reads the value which the first one reads.
struct Chain {
  std::vector<Operation*> ops;
  std::vector<tuned::Stage> stages;
  std::vector<ValueId> operands;
  int reads_left = 0;
};

class Fuser {
 public:
  explicit Fuser(Rewrite& rewrite)
      : rewrite_(rewrite),
        function_(rewrite.function()),
        uses_(rewrite.count_uses()),
        readers_(uses_.size()),
        producers_(uses_.size()) {
    for (Operation& op : rewrite.operations()) {
      for (const Argument& argument : op.arguments) readers_[argument.value] = &op;
    }
  }

  void run() {
    for (Operation& op : rewrite_.operations()) {
      const std::optional<Formula> formula = stage_formula(op);
      for (size_t i = 0; formula && i < formula->operands.size() && !absorb(op, operand(op, *formula, i));) ++i;
      if (op.results.size() == 1) producers_[op.results[0]] = &op;
    }
    std::erase_if(rewrite_.operations(), [](const Operation& op) { return op.def == nullptr; });
  }

 private:
  static ValueId operand(const Operation& op, const Formula& formula, size_t position) {
    return op.arguments[op.find_argument(formula.operands[position])].value;
  }

  // Nothing unless the op is a function of one or two floats that gives a float, and has taken in no other.
  std::optional<Formula> stage_formula(const Operation& op) {
    std::optional<Formula> formula;
    const auto is_stage = [&](const Call& c) {
      formula = formula_of(c, rewrite_.schedule().working_dtype(kFp32));
      return formula && formula->operands.size() <= 2 && is_float(c.result_dtype());
    };
    const Fusable* fusable = op.def != nullptr ? rewrite_.fusable(op) : nullptr;
    return fusable != nullptr && fusable->fusion.stages.empty() && rewrite_.holds(op, is_stage) ? formula
                                                                                                : std::nullopt;
  }

  // Makes stages of `op`, which reads `latest`. False if the producer's kernel could not run them.
  bool extend(Chain& chain, const Operation& producer, Operation& op, ValueId latest) {
    const std::optional<Formula> formula = stage_formula(op);
    const ValueId start = producer.results[0];
    if (!formula || function_[op.results[0]].type != function_[start].type) return false;
    const size_t position = operand(op, *formula, 0) == latest ? 0 : formula->operands.size() - 1;
    if (operand(op, *formula, position) != latest) return false;
    chain.reads_left -= latest == start ? 1 : 0;

    tuned::Stage stage{
        .kernel = formula->kernel, .coefficients = formula->coefficients, .operand_is_first = position == 1};
    if (formula->operands.size() == 2 && operand(op, *formula, 1 - position) == start) {
      --chain.reads_left;
    } else if (formula->operands.size() == 2) {
      const ValueId other = chain.operands.emplace_back(operand(op, *formula, 1 - position));
      const tuned::Layout layout = rewrite_.fusable(op)->fusion.layouts.y;
      const Shape& shape = rewrite_.shape(start);
      const std::optional<int64_t> period =
          period_of(shape_in_memory(formula->operands[1 - position], rewrite_.shape(other), shape.rank(), layout),
                    tuned::in_memory_order(shape, layout));
      const Fusable& kernel = *rewrite_.fusable(producer);
      const bool is_reordered_later =
          kernel.takes == Fusable::Layouts::kEach && kernel.fusion.layouts.y != tuned::Layout::kChannelsLast;
      stage.operand = static_cast<int>(std::ranges::count(producer.arguments, Fusion::kOperands, &Argument::name) +
                                       std::ssize(chain.operands) - 1);
      if (!period || (is_reordered_later && period != 1) || stage.operand == tuned::Epilogue::kMostOperands)
        return false;
      stage.period = *period;
    }
    const DType dtype = function_[start].type.dtype;
    const size_t first = chain.stages.size();
    chain.stages.push_back(stage);
    if (op.def->nature != Nature::kExact && rewrite_.schedule().rounding_dtype(dtype) == kFp16)
      chain.stages.push_back(rounding_stage(rewrite_.schedule().working_dtype(dtype)));
    for (tuned::Stage& added : std::span(chain.stages).subspan(first)) added.is_aside = chain.reads_left > 0;
    chain.ops.push_back(&op);
    return true;
  }

  // Moves `first`, and the ops behind it that read `start` too, into the kernel that makes `start`.
  bool absorb(Operation& first, ValueId start) {
    Operation* producer = producers_[start];
    if (producer == nullptr || rewrite_.fusable(*producer) == nullptr) return false;
    Chain chain{.reads_left = uses_[start]};
    if (!extend(chain, *producer, first, start)) return false;
    while (chain.reads_left > 0) {
      const ValueId latest = chain.ops.back()->results[0];
      if (uses_[latest] != 1 || readers_[latest] == nullptr || !extend(chain, *producer, *readers_[latest], latest))
        return false;
    }
    std::vector<tuned::Stage>& stages = rewrite_.fusable(*producer)->fusion.stages;
    stages.insert(stages.end(), chain.stages.begin(), chain.stages.end());
    for (const ValueId id : chain.operands) producer->arguments.push_back({std::string(Fusion::kOperands), id});
    producer->results = chain.ops.back()->results;
    for (Operation* op : chain.ops) *op = {};
    // It takes the last one's place, where the other operands are sure to be ready.
    *chain.ops.back() = std::exchange(*producer, {});
    return true;
  }

  Rewrite& rewrite_;
  const Function& function_;
  std::vector<int> uses_;
  std::vector<Operation*> readers_;  // The last of each value.
  std::vector<Operation*> producers_;
};

}  // namespace

void fuse_elementwise_into_producer(Rewrite& rewrite) { Fuser(rewrite).run(); }

}  // namespace milrun
